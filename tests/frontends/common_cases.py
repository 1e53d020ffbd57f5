"""Cases for the operators that most models use."""

import numpy as np
from onnx import numpy_helper

from tests.support import normal

INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)
X, Y, MATRIX = normal(2, 3, 11), normal(3, 1, seed=1), normal(3, 3)
POSITIVE, TRUTH, TIES = np.abs(X) + 0.1, X > 0, np.float32([[0, 5, 5, 1], [2, 2, -1, -1]])
INTS, DIVISORS = np.int64([-7, 7, -7, 7, 0, 2**53 + 1]), np.int64([2, 2, -2, -2, 3, 1])
IMAGE, LARGE = normal(2, 4, 6, 7), np.float32([[[50000, 50001, 50002, 50003]]])
NORMALISED = (LARGE - 50001.5) / 1.25001**0.5
RAMP, EMPTY = np.arange(5, dtype=np.float32), normal(2, 0)


def case(operator, *operands, opset=18, results=None, expect=None, **attributes):
    """Arrays are data. Lists and numbers are constants in both runs."""
    return operator, operands, opset, results, expect, attributes


UNARY = ["Neg", "Abs", "Sign", "Floor", "Ceil", "Exp", "Tanh", "Erf", "Sin", "Cos", "Relu", "Elu"]
UNARY += ["LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Identity", "Dropout"]
REDUCTIONS = ["Sum", "Prod", "Max", "Min", "Mean", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"]
COMPARISONS = ["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]

CASES = {
    "unary": [
        *(case(name, X * 3) for name in UNARY),
        *(case(name, POSITIVE) for name in ("Sqrt", "Log", "Reciprocal")),
        *(case(name, INTS) for name in ("Neg", "Abs", "Sign")),
        *(case(name, np.float32([1, np.nan, np.inf, -np.inf])) for name in ("IsNaN", "IsInf")),
        case("Round", np.float32([0.5, 1.5, 2.5, -0.5, -2.5]), expect=[0.0, 2, 2, 0, -2]),
        case("Not", TRUTH),
    ],
    "recent": [
        case("Gelu", X * 3, opset=24),
        case("Gelu", X * 3, opset=24, approximate="tanh"),
        case("Swish", X, opset=24, expect=X / (1 + np.exp(-2 * X)), alpha=2.0),
        case("RMSNormalization", X, normal(3, 11), opset=24, axis=1),
    ],
    "binary": [
        *(case(name, X, Y) for name in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean")),
        *(case(name, TIES, TIES[::-1, ::-1].copy()) for name in COMPARISONS),
        *(case(name, TRUTH, Y > 0) for name in ("And", "Or", "Xor")),
        case("Where", TRUTH, Y, X),
        case("Pow", POSITIVE, Y),
        case("Pow", X, 3),
        case("Pow", np.int64([2, -3, 5]), np.int64([62, 3, 0]), expect=[2**62, -27, 1]),
        case("Div", INTS, DIVISORS, expect=[-3, 3, 3, -3, 0, 2**53 + 1]),
        case("Div", np.int64([INT64_MIN]), np.int64([-1]), expect=[INT64_MIN]),
        case("Mod", INTS, DIVISORS, expect=[1, 1, -1, -1, 0, 0]),
        case("Mod", INTS, DIVISORS, fmod=1, expect=[-1, 1, -1, 1, 0, 0]),
        case("Mod", X, Y, fmod=1),
        case("Add", np.int8([127, -128]), np.int8([1, -1]), expect=np.int8([-128, 127])),
        case("PRelu", -np.ones((1, 2, 2, 2), "f"), np.float32([0.25, 4])),
        case("Clip", X, None, np.float32(0.5)),
    ],
    "casts": [
        *(case("Cast", X * 50, to=to) for to in (3, 6, 7, 9, 11)),
        *(case("Cast", INTS, to=to) for to in (1, 2, 4, 9, 13)),
        case("Cast", np.float32([np.nan, 1e30, -1e30]), to=7, expect=[0, INT64_MAX, INT64_MIN]),
        case("CastLike", TRUTH, X),
    ],
    "shapes": [
        case("Reshape", X, [0, -1]),
        case("Reshape", normal(0, 4, 2), [0, 0, 5], allowzero=1),
        case("Flatten", X, axis=-1),
        case("Squeeze", Y),
        case("Squeeze", Y, [-1]),
        case("Unsqueeze", X, [-1, 0]),
        case("Transpose", X),
        case("Expand", Y, [2, 1, 4]),
        case("Tile", MATRIX, [2, 3]),
        case("Concat", X, X[..., :5].copy(), X, axis=-1),
        case("Concat", EMPTY, normal(2, 2), axis=1),
        case("Shape", X, start=1),
        case("Size", X),
        case("ConstantOfShape", [2, 3], value=numpy_helper.from_array(np.int32([7]))),
        case("Constant", value_floats=[1.5, 2.5]),
        case("Range", 10, 3, -3),
        case("Range", 0.5, 2.0, 0.25),
        case("Trilu", X, np.int64(1)),
        case("Trilu", X, upper=0),
    ],
    "indexing": [
        case("Slice", X, [1, -4], [INT64_MAX, -1], [0, -1], [1, 2]),
        case("Slice", RAMP, [-1], [INT64_MIN], [0], [-1], expect=RAMP[::-1]),
        case("Slice", RAMP, [-1], [INT64_MAX], [0], [-1], expect=RAMP[:0]),
        case("Slice", RAMP, [0], [5], [0], [10**9], expect=RAMP[:1]),
        case("Split", X, [4, 0, 7], axis=2, results=3),
        case("Split", X, axis=2, num_outputs=3, results=3),
        case("Gather", X, np.int32([[-1, 0], [-3, 2]]), axis=1),
        case("Gather", X, np.int64(-2), axis=2),
        case("GatherElements", MATRIX, np.int64([[-1, 0], [1, -3]]), axis=1),
        case("GatherND", X, np.int64([[-1, 2], [0, -3]])),
        case("GatherND", X, np.int64([[[2]], [[-3]]]), batch_dims=1),
    ],
    "reductions": [
        *(case(f"Reduce{name}", POSITIVE, [0, -1], keepdims=0) for name in REDUCTIONS),
        case("ReduceSum", INTS, expect=[2**53 + 1]),
        case("ReduceSum", EMPTY, [1], expect=np.zeros((2, 1))),
        case("ReduceSumSquare", np.float32([-2, 3]), noop_with_empty_axes=1, expect=[4.0, 9]),
        *(case(name, TIES, axis=1) for name in ("ArgMax", "ArgMin")),
        *(case(name, TIES, axis=1, select_last_index=1) for name in ("ArgMax", "ArgMin")),
        case("CumSum", X, 1),
        case("CumSum", INTS, 0, exclusive=1, reverse=1),
        case("Softmax", X, axis=1),
        case("LogSoftmax", X),
        case("LayerNormalization", X, normal(3, 11), normal(3, 11, seed=1), axis=1, results=3),
    ],
    "products": [
        *(case("Gemm", MATRIX, MATRIX + 1, normal(*shape)) for shape in [(3,), (3, 1), (1, 3), ()]),
        case(
            "Gemm", normal(4, 3), normal(5, 4), normal(5), transA=1, transB=1, alpha=0.5, beta=2.0
        ),
        case("MatMul", normal(11), normal(2, 11, 3)),
        case("MatMul", X, normal(11)),
        case("MatMul", normal(2, 1, 3, 4), normal(5, 4, 2)),
        case("MatMul", EMPTY, normal(0, 3), expect=np.zeros((2, 3))),
        case("Einsum", X, normal(2, 5, 11), equation="bqd,bkd->bkq"),
        case("Einsum", X, normal(11, 4), normal(4, 5), equation="...d, de, ef -> ..."),
        case("Einsum", MATRIX, equation="ji"),
    ],
    "convolutions": [
        case("Conv", X, normal(5, 3, 4), normal(5), strides=[2], pads=[1, 3]),
        case("Conv", normal(1, 9, 30), normal(26, 9, 3), dilations=[4]),
        case(
            "Conv", normal(2, 9, 11), normal(9, 1, 3), group=9, auto_pad="SAME_LOWER", strides=[2]
        ),
        case("Conv", normal(1, 6, 7, 5), normal(4, 3, 3, 2), group=2, auto_pad="SAME_UPPER"),
        case("Conv", normal(1, 2, 4, 3, 5), normal(3, 2, 2, 2, 3), pads=[0, 1, 1, 1, 0, 0]),
        case("Conv", normal(1, 300, 20), normal(5, 300, 5), dilations=[2]),
        case("ConvTranspose", X, normal(3, 4, 5), normal(4), strides=[3], pads=[2, 1]),
        case(
            "ConvTranspose",
            normal(1, 4, 3, 4),
            normal(4, 3, 2, 3),
            group=2,
            strides=[3, 2],
            dilations=[2, 1],
        ),
        *(
            case(
                "ConvTranspose",
                np.float32([[[1, 2, 3]]]),
                np.float32([[[1, 10, 100]]]),
                strides=[2],
                expect=[[kept]],
                **how,
            )
            for how, kept in [
                ({"auto_pad": "SAME_UPPER"}, [1.0, 10, 102, 20, 203, 30]),
                ({"auto_pad": "SAME_LOWER"}, [10.0, 102, 20, 203, 30, 300]),
                ({"pads": [1, 1], "output_padding": [1]}, [10.0, 102, 20, 203, 30, 300]),
            ]
        ),
    ],
    "pools": [
        case("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 2, 1]),
        case("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 3], ceil_mode=1, strides=[2, 2]),
        case("MaxPool", np.int8(IMAGE * 40), kernel_shape=[3, 3], auto_pad="SAME_LOWER"),
        *(
            case(
                "MaxPool",
                IMAGE.round(),
                kernel_shape=[2, 3],
                pads=[1] * 4,
                storage_order=n,
                results=2,
            )
            for n in (0, 1)
        ),
        case(
            "MaxPool",
            RAMP[None, None] + 1,
            kernel_shape=[2],
            strides=[2],
            pads=[1, 1],
            ceil_mode=1,
            expect=[[[1.0, 3, 5]]],
        ),
        *(
            case(
                "AveragePool",
                IMAGE,
                kernel_shape=[3, 3],
                strides=[2, 2],
                pads=[1, 0, 1, 1],
                ceil_mode=1,
                count_include_pad=n,
            )
            for n in (0, 1)
        ),
        case("AveragePool", IMAGE, kernel_shape=[6, 7]),
        case("AveragePool", X, kernel_shape=[4], auto_pad="SAME_UPPER", strides=[3]),
        *(case(name, IMAGE) for name in ("GlobalAveragePool", "GlobalMaxPool")),
    ],
    "images": [
        case("BatchNormalization", IMAGE, *normal(3, 4), POSITIVE[0, 0, :4], opset=21),
        case("InstanceNormalization", IMAGE, *normal(2, 4), opset=21),
        case("GroupNormalization", IMAGE, *normal(2, 4), num_groups=2, opset=21),
        *(
            case(name, LARGE, np.float32([1]), np.float32([0]), opset=21, expect=NORMALISED, **more)
            for name, more in [
                ("InstanceNormalization", {}),
                ("GroupNormalization", {"num_groups": 1}),
            ]
        ),
        *(case("LRN", IMAGE, size=3, alpha=0.5, beta=beta, opset=21) for beta in (0.6, 0.75)),
        *(
            case("DepthToSpace", normal(2, 8, 2, 3), blocksize=2, mode=x, opset=21)
            for x in ("DCR", "CRD")
        ),
        case("SpaceToDepth", normal(2, 3, 4, 6), blocksize=2, opset=21),
    ],
    "sizes from data": [
        case("Reshape", X, np.int64([0, -1, 3])),
        case("Expand", Y, np.int64([2, 1, 4])),
        case("Tile", MATRIX, np.int64([2, 0])),
        case("ConstantOfShape", np.int64([2, 3])),
        case(
            "Slice",
            X,
            np.int64([-1, 2]),
            np.int64([INT64_MIN, INT64_MAX]),
            [2, 1],
            np.int64([-3, 1]),
        ),
        case("Split", X, np.int64([4, 7]), axis=2, results=2),
        case("Range", np.int64(10), np.int64(3), np.int64(-3)),
        case("Range", np.float32(0.5), np.float32(2), np.float32(0.4)),
        case("OneHot", np.int64([[0, -1], [7, 2]]), np.int64(4), np.float32([2, 5]), axis=1),
        case("Pad", RAMP, np.int64([-1, 2]), expect=[1.0, 2, 3, 4, 0, 0]),
        case("Pad", X, [1, 8, 0, 9], np.float32(7), [0, -1]),
        *(case("Pad", X, np.int64([0, 2, 3, 0, 1, -2]), mode=mode) for mode in ("edge", "reflect")),
        case("Pad", RAMP, [7, 1], mode="wrap", expect=np.pad(RAMP, (7, 1), "wrap")),
    ],
    "resizing": [
        *(
            case(
                "Resize",
                X[None],
                None,
                np.float32([1, 1, 2, 0.6]),
                mode=mode,
                coordinate_transformation_mode=how,
            )
            for mode, how in [
                ("nearest", "asymmetric"),
                ("linear", "align_corners"),
                ("cubic", "half_pixel"),
            ]
        ),
        case(
            "Resize",
            X[None],
            None,
            None,
            np.int64([1, 2, 1, 20]),
            mode="linear",
            coordinate_transformation_mode="pytorch_half_pixel",
        ),
        case(
            "Resize",
            np.arange(20, dtype="f"),
            None,
            None,
            [6],
            nearest_mode="round_prefer_ceil",
            expect=[1.0, 5, 8, 11, 15, 18],
        ),
    ],
    "selection": [
        case("NonZero", TRUTH),
        case("NonZero", np.zeros((2, 2), "f")),
        case("Compress", X, np.array([False, True]), axis=1),
        case("Compress", MATRIX, np.array([True, False, False, True])),
        case("TopK", X, np.int64([4]), results=2),
        case("TopK", TIES, [1], axis=0, largest=0, results=2),
        case("TopK", np.int32([0, 5, 5, 5]), [2], results=2),
        case("Unique", np.int64([4, 1, 4, 9, 1, 1, -3]), results=4),
        case("Unique", np.float32([[2, 1, 2], [0, 7, 0]]), axis=1, sorted=0, results=4),
        case("ScatterND", X, np.int64([[1, -1], [0, 0]]), normal(2, 11)),
        case(
            "ScatterElements",
            np.ones(2, "f"),
            np.int64([0, 0]),
            np.float32([2, 3]),
            reduction="add",
        ),
    ],
    "recurrent": [
        case(
            "RNN",
            X,
            normal(1, 4, 11),
            normal(1, 4, 4),
            hidden_size=4,
            results=2,
            direction="reverse",
        ),
        *(
            case(
                "GRU",
                normal(4, 3, 5),
                normal(2, 6, 5),
                normal(2, 6, 2),
                bias,
                lengths,
                hidden_size=2,
                results=2,
                direction="bidirectional",
                linear_before_reset=form,
            )
            for bias, lengths, form in [(None, None, 0), (normal(2, 12), np.int32([4, 2, 1]), 1)]
        ),
        case(
            "LSTM",
            X,
            normal(1, 36, 11),
            normal(1, 36, 9),
            normal(1, 72),
            None,
            normal(1, 3, 9),
            normal(1, 3, 9, seed=1),
            normal(1, 27),
            hidden_size=9,
            results=3,
        ),
    ],
    "opset 9": [
        case("Pad", X, opset=9, pads=[0, 0, 1, 0, 2, 0], value=1.5),
        case("TopK", X, opset=9, k=2, results=2),
        case("Scatter", MATRIX, np.int64([[1, 0, 2]]), normal(1, 3), opset=9),
        case("Softmax", np.zeros((2, 3, 4), "f"), opset=9, expect=np.full((2, 3, 4), 1 / 12)),
        case("LogSoftmax", X, opset=9),
        case("Slice", X, opset=9, starts=[1], ends=[1000], axes=[2]),
        case("Split", X, opset=9, split=[1, 2], axis=1, results=2),
        case("Squeeze", Y, opset=9, axes=[1]),
        case("Unsqueeze", Y, opset=9, axes=[0, 3]),
        case("Clip", X, opset=9, min=-0.5),
        case("ReduceMean", X, opset=9, axes=[1, 2]),
        case("Dropout", X, opset=9, ratio=0.3),
        *(
            case("Upsample", IMAGE, np.float32([1, 1, 2, 1.5]), opset=9, mode=x)
            for x in ("nearest", "linear")
        ),
    ],
}
