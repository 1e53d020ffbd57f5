"""Where other compilers have been silently wrong. The right values are worked out beside each."""

import numpy as np

from tests.frontends.common_cases import RAMP, case
from tests.support import normal

f32, i64, i8, u8 = np.float32, np.int64, np.int8, np.uint8
TENS, HALVES = f32([10, 20, 30]), f32([0.5, 1.5, 2.5, -0.5, -2.5])
MINUS, KEYS = -np.ones((1, 2, 2, 2), f32), normal(1, 1, 3, 4)


def saturating(depth, columns):
    """Pairs of such products do not fit 16 bits."""
    weights = np.full((depth, columns), 127, i8)
    return case(
        "MatMulInteger",
        np.full((1, depth), 255, u8),
        list(weights),
        expect=np.full((1, columns), 255 * 127 * depth, np.int32),
    )


def masked_rows(mask):
    """Equal scores, so that a row is the mean of the values that it may see."""
    seen = mask if mask.dtype == bool else (mask == mask.max(1, keepdims=True)) & (mask > -np.inf)
    expected = seen @ KEYS / np.maximum(seen.sum(1, keepdims=True), 1)
    return case("Attention", 0 * KEYS, KEYS, KEYS, mask, opset=23, expect=expected)


CASES = {
    "traps before 13": [
        *(
            case(name, np.zeros((2, 3, size), f32), opset=11, expect=np.full((2, 3, size), right))
            for size in (4, 17)
            for name, right in (("Softmax", 1 / (3 * size)), ("LogSoftmax", -np.log(3 * size)))
        ),
        case("Hardmax", np.zeros((1, 2, 2), f32), opset=11, expect=[[[1.0, 0], [0, 0]]]),
        case(
            "Resize",
            f32([[[[1, 2], [3, 4]]]]),
            f32([]),
            f32([]),
            i64([1, 1, 1, 4]),
            opset=11,
            expect=[[[[1.0, 1, 2, 2]]]],
        ),
    ],
    "traps before 11": [
        case(
            "OneHot",
            i64([-1, 2, 3]),
            i64(3),
            f32([0, 1]),
            opset=10,
            expect=[[0.0, 0, 0], [0, 0, 1], [0, 0, 0]],
        ),
    ],
    "traps at 8": [
        case(
            "BatchNormalization",
            MINUS,
            *[normal(2, 2, 2, seed=n) ** 2 for n in range(4)],
            opset=8,
            spatial=0,
        ),
    ],
    "traps": [
        case("Softmax", np.zeros((2, 3, 4), f32), expect=np.full((2, 3, 4), 0.25)),
        case("Hardmax", np.zeros((1, 2, 2), f32), expect=[[[1.0, 0], [1, 0]]]),
        case("LogSoftmax", f32([[0, -20], [3, 3]]), expect=[[0, -20.0], [-np.log(2)] * 2]),
        case("ReduceL1", np.ones((2, 3), f32), [1], expect=[[3.0], [3]]),
        case(
            "ScatterElements",
            f32([1, 1]),
            i64([0, 0]),
            f32([2, 3]),
            reduction="add",
            expect=[6.0, 1],
        ),
        *(
            case(name, f32([-2, 3]), *axes, noop_with_empty_axes=flag, expect=right)
            for axes in ((), (i64([]),))
            for name, flag, right in [
                ("ReduceSumSquare", 1, [4.0, 9]),
                ("ReduceSumSquare", 0, [13.0]),
                ("ReduceL1", 1, [2.0, 3]),
            ]
        ),
        case(
            "Resize",
            RAMP,
            None,
            f32([0.6]),
            mode="linear",
            coordinate_transformation_mode="align_corners",
            expect=[0.0, 2, 4],
        ),
        case(
            "Resize",
            RAMP,
            None,
            None,
            i64([1]),
            mode="linear",
            coordinate_transformation_mode="pytorch_half_pixel",
            expect=[0.0],
        ),
        case("Gather", TENS, i64([-1, -3]), expect=[30.0, 10]),
        case("GatherElements", TENS, i64([-1, -3]), expect=[30.0, 10]),
        case("GatherND", TENS, i64([[-1], [-3]]), expect=[30.0, 10]),
        case("ScatterND", TENS, i64([[-1], [-3]]), f32([1, 2]), expect=[2.0, 20, 1]),
        case(
            "OneHot",
            i64([-1, 3, -4]),
            i64(3),
            f32([0, 1]),
            expect=[[0.0, 0, 1], [0, 0, 0], [0, 0, 0]],
        ),
        case("PRelu", MINUS, f32([0.25, 4]), expect=MINUS * [0.25, 4]),
        case("PRelu", MINUS, f32([[[0.25]], [[4]]]), expect=MINUS * [[[0.25]], [[4]]]),
        case("Clip", TENS, None, f32(15), expect=[10.0, 15, 15]),
        case("Pad", TENS, i64([1, 0]), None, [0], expect=[0.0, 10, 20, 30]),
        case("Cos", TENS.astype(float), expect=np.cos(TENS.astype(float))),
        case(
            "Conv", np.float64([[[1, 2, 1e-9]]]), np.float64([[[1, 1e9]]]), expect=[[[2e9 + 1, 3]]]
        ),
        case("Reshape", normal(0, 4, 2), i64([0, 0, 5]), allowzero=1, expect=normal(0, 0, 5)),
        case("Reshape", normal(6, 4), i64([0, 2, 2]), expect=normal(6, 4).reshape(6, 2, 2)),
    ],
    "traps in quantisation": [
        *(
            case(
                "QuantizeLinear",
                np.tile(HALVES, n),
                f32(1),
                i8(zero),
                expect=np.tile(i8([0, 2, 2, 0, -2]) + i8(zero), n),
            )
            for zero, n in ((0, 1), (1, 7))
        ),
        case(
            "QuantizeLinear",
            f32([1e30, -np.inf, 255.5, 254.5]),
            f32(1),
            expect=u8([255, 0, 255, 254]),
        ),
        case("DynamicQuantizeLinear", np.zeros(3, f32), results=3),
        case("DynamicQuantizeLinear", normal(5, 19) ** 2, results=3),
        *(saturating(*size) for size in ((64, 16), (63, 17), (2, 1), (1029, 65))),
    ],
    "traps in attention": [
        masked_rows(np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]], bool)),
        masked_rows(f32([[0, 0, -np.inf], [-np.inf] * 3, [np.finfo(f32).min] * 3])),
    ],
}
