"""Operators that fewer models use, at sizes and with attributes that ONNX's node tests lack."""

import numpy as np

from tests.frontends.common_cases import IMAGE, INTS, POSITIVE, X, case
from tests.support import normal

f32, i64 = np.float32, np.int64
GRID, CORNERS = normal(2, 5, 4, 2), f32([[0.3, 1, 5.5, 4.2], [-2, -1, 3, 9], [2, 2, 2, 2]])
BOXES = np.random.default_rng(0).uniform(0, 4, (2, 40, 4)).astype(f32)
WORDS, GRAMS = i64([[1, 1, 3, 3, 3, 7], [8, 6, 7, 5, 6, 8]]), [2, 3, 5, 4, 5, 6, 7, 8, 6, 7]


def spectrum(length, parts):
    x = normal(3, length, parts)
    bins = np.fft.fft(x[..., 0] + 1j * x[..., 1] if parts == 2 else x[..., 0].astype(float))
    return x, np.stack([bins.real, bins.imag], -1)


CASES = {
    "elementary": [
        *(
            case(name, X / 4)
            for name in ("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh")
        ),
        *(
            case(name, X * 2)
            for name in ("Softsign", "Selu", "Celu", "Mish", "ThresholdedRelu", "Shrink", "Hardmax")
        ),
        case("Acosh", POSITIVE + 1),
        *(case(f"Bitwise{name}", INTS, INTS[::-1].copy()) for name in ("And", "Or", "Xor")),
        case("BitwiseNot", np.uint8([0, 5, 255])),
        case(
            "BitShift",
            np.uint8([1, 255, 16]),
            np.uint8([7, 1, 8]),
            direction="LEFT",
            expect=np.uint8([128, 254, 0]),
        ),
        case("LpNormalization", X, axis=1, p=1),
        case("MeanVarianceNormalization", IMAGE),
        case("GroupNormalization", IMAGE, normal(2), normal(2, seed=1), num_groups=2),
        case("EyeLike", normal(3, 5), k=1),
        case("ReverseSequence", X, i64([3, 1]), batch_axis=0, time_axis=1),
        case("Einsum", normal(2, 4, 4), normal(4), equation="bii,i->b"),
        case("Det", normal(3, 5, 5)),
        case("Det", f32([[0, 1, 2], [0, 2, 4], [0, 7, 1]]), expect=f32(0)),
    ],
    "windows": [
        case("LpPool", IMAGE, kernel_shape=[3, 2], p=3, pads=[1, 0, 1, 1], strides=[2, 1]),
        case("GlobalLpPool", IMAGE),
        case("MaxUnpool", normal(1, 2, 2), i64([[[1, 3], [4, 6]]]), kernel_shape=[2], strides=[2]),
        case(
            "Col2Im", normal(2, 12, 15), i64([5, 6]), i64([2, 3]), pads=[1, 0, 1, 1], strides=[2, 1]
        ),
        *(
            case(
                "Resize",
                IMAGE,
                None,
                None,
                i64([2, 4, 4, 3]),
                mode=x,
                antialias=1,
                exclude_outside=1,
            )
            for x in ("linear", "cubic")
        ),
        case(
            "Resize",
            IMAGE,
            None,
            None,
            i64([9, 9]),
            axes=[2, 3],
            keep_aspect_ratio_policy="not_larger",
        ),
        case(
            "Resize",
            IMAGE,
            f32([0, 0, 0.2, -0.3, 1, 1, 0.9, 0.8]),
            None,
            i64([2, 4, 7, 5]),
            mode="linear",
            coordinate_transformation_mode="tf_crop_and_resize",
            extrapolation_value=7.0,
        ),
        case(
            "TfIdfVectorizer",
            WORDS,
            mode="TF",
            min_gram_length=1,
            max_gram_length=2,
            max_skip_count=2,
            ngram_counts=[0, 4],
            ngram_indexes=[6, 5, 4, 3, 2, 1, 0],
            pool_int64s=GRAMS,
        ),
    ],
    "sampling": [
        *(
            case(
                "GridSample",
                IMAGE,
                GRID,
                opset=22,
                mode=mode,
                padding_mode=padding,
                align_corners=corners,
            )
            for mode, padding, corners in [
                ("linear", "zeros", 0),
                ("linear", "reflection", 1),
                ("nearest", "border", 1),
                ("cubic", "reflection", 0),
            ]
        ),
        case("AffineGrid", normal(2, 2, 3), i64([2, 1, 4, 5]), opset=22),
        case(
            "DeformConv",
            IMAGE,
            normal(6, 2, 3, 2),
            normal(2, 24, 3, 6),
            normal(6),
            normal(2, 12, 3, 6),
            opset=22,
            group=2,
            offset_group=2,
            pads=[1, 0, 1, 0],
            strides=[2, 1],
        ),
    ],
    "boxes": [
        case("RoiAlign", IMAGE, CORNERS, i64([1, 0, 1]), output_height=2, output_width=3),
        case(
            "RoiAlign",
            IMAGE,
            CORNERS,
            i64([1, 0, 1]),
            output_height=2,
            mode="max",
            sampling_ratio=2,
        ),
        case(
            "MaxRoiPool",
            IMAGE,
            f32([[1, 0.3, 1, 5.5, 4.2], [0, -2, -1, 3, 19]]),
            pooled_shape=[2, 3],
        ),
        case("NonMaxSuppression", BOXES, normal(2, 2, 40), i64([2**62]), f32([0.3]), f32([-0.5])),
        case(
            "NonMaxSuppression", BOXES, normal(2, 3, 40), i64([4]), f32([0.1]), center_point_box=1
        ),
        case("NonMaxSuppression", BOXES, normal(2, 1, 40), i64([4]), f32([0.1]), f32([9])),
    ],
    "signals": [
        *(
            case("DFT", x, expect=bins)
            for x, bins in map(spectrum, (1, 60, 400, 67, 134), (2, 1, 1, 2, 1))
        ),
        case("DFT", spectrum(37, 2)[0], i64(37), expect=spectrum(37, 2)[1]),
        case("DFT", f32(spectrum(96, 2)[1]), inverse=1, expect=spectrum(96, 2)[0]),
        case("DFT", normal(2, 9, 3, 1), i64(12), onesided=1),
        case("STFT", normal(2, 50, 1), i64(7), normal(20)),
        case("MelWeightMatrix", i64(8), i64(64), i64(8000), f32(50), f32(3900)),
    ],
    "new": [
        case("CumProd", X, -1, opset=29, expect=np.cumprod(X, -1)),
        case("Expm1", X / 1e6, opset=29, expect=np.expm1(X / 1e6)),
        case("Log1p", POSITIVE / 1e6, opset=29, expect=np.log1p(POSITIVE / 1e6)),
        case("BitCast", X, opset=29, to=12, expect=X.view(np.uint32)),
        case(
            "ScatterElements",
            np.int8([127, -3]),
            i64([0, 0, 1]),
            np.int8([127, 126, 0]),
            opset=29,
            reduction="mean",
            expect=np.int8([126, -2]),
        ),
    ],
    "decoding": [
        case(
            "Attention",
            normal(2, 6, 5, 8),
            normal(2, 2, 3, 8),
            normal(2, 2, 3, 4),
            normal(5, 7),
            normal(2, 2, 4, 8),
            normal(2, 2, 4, 4),
            opset=23,
            results=3,
            softcap=2.0,
        ),
        case(
            "RotaryEmbedding",
            normal(2, 3, 16),
            normal(9, 2),
            normal(9, 2, seed=1),
            i64([[0, 8, 2], [1, 1, 5]]),
            opset=23,
            num_heads=2,
            rotary_embedding_dim=4,
        ),
    ],
}
