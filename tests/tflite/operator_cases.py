"""Cases for the TFLite operators on plain tensors. Arrays are fed, and lists are constants."""

import numpy as np

from tests.flatbuffers_support import Quantised, integers
from tests.support import normal

X, Y, IMAGE = normal(2, 3, 19), normal(3, 1, seed=1), normal(2, 6, 7, 4)
POSITIVE, TRUTH, SQUARE = np.abs(X) + 0.1, X > 0, normal(2, 3, 3)
INTS, DIVISORS = np.int32([-7, 7, -7, 7, 0, 9]), np.int32([2, 2, -2, -2, 3, 1])
IDS, ONE = np.int32([2, 0, -1, 2, 1, 0]), np.float32(1.5)
F, I, L, B = (np.zeros((), dtype) for dtype in (np.float32, np.int32, np.int64, bool))  # noqa: E741
NAN, INF = np.nan, np.inf
WITH_NAN = np.float32([[1, NAN, 3, 2], [NAN, 1, 0, 5], [2, 7, -INF, 0]])
STEPS = {"strideH": 2, "strideW": 1}


def case(name, operands, options=None, out=(F,), **fields):
    return name, operands, out, options, fields


def add_case(flat, given):
    name, operands, out, options, fields = given
    fed = np.ndarray | np.generic | Quantised
    operands = [flat.input(x) if isinstance(x, fed) else x for x in operands]
    return flat.op(name, operands, out, options, **fields)


def scaled(data):
    return Quantised(np.asarray(data), 0.25, 5)


def sliced(starts, ends, steps, **masks):
    return case("STRIDED_SLICE", [X, starts, ends, steps], "StridedSlice", **masks)


UNARY = "ABS NEG SIGN FLOOR CEIL ROUND SIN COS EXP SQUARE ELU TANH LOGISTIC HARD_SWISH RELU RELU6"
UNARY += " RELU_N1_TO_1 RELU_0_TO_1 LOG_SOFTMAX ZEROS_LIKE"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"

CASES = {
    "pointwise": [
        *(case(name, [X * 3]) for name in UNARY.split()),
        *(case(name, [POSITIVE]) for name in ("SQRT", "RSQRT", "LOG")),
        *(case("GELU", [X], "Gelu", approximate=flag) for flag in (False, True)),
        case("LEAKY_RELU", [X], "LeakyRelu", alpha=0.3),
        case("PRELU", [X, Y]),
        case("SOFTMAX", [X], "Softmax", beta=0.7),
        case("CAST", [X * 9], out=[I]),
        case("LOGICAL_NOT", [TRUTH], out=[B]),
        case("BUCKETIZE", [X.round()], "Bucketize", [I], boundaries=[-1.0, 0.0, 0.5]),
    ],
    "binary": [
        *(
            case(name.upper(), [X, Y], name, fusedActivationFunction=at)
            for at, name in enumerate(["Add", "Sub", "Mul", "Div"])
        ),
        *(case(name, [X, Y]) for name in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV")),
        *(
            case(name, [INTS, DIVISORS], out=[I])
            for name in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR")
        ),
        case("RIGHT_SHIFT", [INTS, np.abs(DIVISORS)], out=[I]),
        *(case(name, [X.round(), Y.round()], out=[B]) for name in COMPARISONS.split()),
        *(case(name, [TRUTH, Y > 0], out=[B]) for name in ("LOGICAL_AND", "LOGICAL_OR")),
        case("POW", [POSITIVE, Y]),
        case("ATAN2", [X, X[::-1].copy()]),
        case("ADD_N", [X, POSITIVE, X]),
        case("SELECT", [np.array([True, False]), X, POSITIVE]),
        case("SELECT_V2", [TRUTH, X, Y]),
    ],
    "layers": [
        case(
            "CONV_2D", [IMAGE, normal(5, 3, 2, 4), normal(5)], "Conv2D", dilationWFactor=2, **STEPS
        ),
        case("CONV_2D", [IMAGE, normal(6, 2, 2, 2), normal(6)], "Conv2D", padding=1, **STEPS),
        case(
            "DEPTHWISE_CONV_2D",
            [IMAGE, normal(1, 3, 3, 8), normal(8)],
            "DepthwiseConv2D",
            depthMultiplier=2,
            fusedActivationFunction=3,
            **STEPS,
        ),
        case(
            "CONV_3D", [IMAGE[None], normal(2, 3, 2, 4, 5), normal(5)], "Conv3D", strideD=1, **STEPS
        ),
        *(
            case(
                "TRANSPOSE_CONV",
                [shape, normal(3, 3, 2, 4), IMAGE, normal(3)],
                "TransposeConv",
                padding=at,
                **STEPS,
            )
            for at, shape in enumerate([[2, 11, 7, 3], [2, 13, 8, 3]])
        ),
        *(
            case("FULLY_CONNECTED", [X, normal(5, 19), None], "FullyConnected", keepNumDims=flag)
            for flag in (False, True)
        ),
        case("BATCH_MATMUL", [X, normal(1, 5, 3)], "BatchMatMul", adjX=True, adjY=True),
        *(
            case(f"{kind}_POOL_2D", [IMAGE], "Pool2D", filterHeight=3, filterWidth=2, **STEPS)
            for kind in ("MAX", "AVERAGE", "L2")
        ),
        case("L2_NORMALIZATION", [X], "L2Norm"),
        case(
            "LOCAL_RESPONSE_NORMALIZATION",
            [IMAGE],
            "LocalResponseNormalization",
            radius=1,
            bias=1.0,
            alpha=0.3,
            beta=0.6,
        ),
        *(
            case(f"RESIZE_{name}", [IMAGE, size], options, **flags)
            for name, options in [
                ("BILINEAR", "ResizeBilinear"),
                ("NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
            ]
            for size, flags in [
                ([12, 5], {}),
                ([4, 14], {"halfPixelCenters": True}),
                ([11, 1], {"alignCorners": True}),
            ]
        ),
    ],
    "reductions": [
        *(
            case(name, [X, [0, -1, 2]], "Reducer", keepDims=name < "S")
            for name in ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
        ),
        *(case(name, [TRUTH, [1]], "Reducer", [B]) for name in ("REDUCE_ANY", "REDUCE_ALL")),
        case("ARG_MAX", [X.round(), [1]], "ArgMax", [I], outputType=2),
        case("ARG_MIN", [X.round(), [-1]], "ArgMin", [L], outputType=4),
        case("CUMSUM", [X, [1]], "Cumsum", exclusive=True, reverse=True),
    ],
    "shapes": [
        case("RESHAPE", [X, [-1, 2]]),
        case("RESHAPE", [X], "Reshape", newShape=[19, 6]),
        case("SHAPE", [X], "Shape", [I], outType=2),
        case("RANK", [X], out=[I]),
        case("SQUEEZE", [Y], "Squeeze", squeezeDims=[-1]),
        case("EXPAND_DIMS", [X, [-1]]),
        case("TRANSPOSE", [X, [2, 0, 1]]),
        case("BROADCAST_TO", [Y, [2, 3, 4]]),
        case("BROADCAST_ARGS", [[2, 1, 4], [3, 1]], out=[I]),
        case("FILL", [np.int32([2, 3]), ONE]),
        case("TILE", [Y, [2, 3]]),
        case("RANGE", [np.int32(9), np.int32(1), np.int32(-3)], out=[I]),
        case("CONCATENATION", [X, POSITIVE], "Concatenation", axis=-2),
        case("PACK", [X, POSITIVE], "Pack", valuesCount=2, axis=-1),
        case("UNPACK", [X], "Unpack", [F] * 3, num=3, axis=1),
        case("SPLIT", [[0], X], "Split", [F] * 2, numSplits=2),
        case("SPLIT_V", [X, [4, -1, 2], [2]], "SplitV", [F] * 3, numSplits=3),
        case("REVERSE_V2", [X, [1]]),
        case("PAD", [X, [[0, 1], [2, 0], [1, 3]]]),
        case("PADV2", [X, [[0, 1], [2, 0], [1, 3]], ONE]),
        *(
            case("MIRROR_PAD", [X, [[0, 1], [2, 0], [1, 3]]], "MirrorPad", mode=mode)
            for mode in (0, 1)
        ),
        case("DEPTH_TO_SPACE", [normal(2, 3, 2, 8)], "DepthToSpace", blockSize=2),
        case("SPACE_TO_DEPTH", [normal(2, 4, 6, 3)], "SpaceToDepth", blockSize=2),
        case("SPACE_TO_BATCH_ND", [IMAGE, [2, 3], [[1, 1], [0, 2]]]),
        case("BATCH_TO_SPACE_ND", [normal(12, 2, 3, 2), [2, 3], [[1, 0], [0, 2]]]),
        case("MATRIX_DIAG", [Y.T.copy()]),
        case("MATRIX_SET_DIAG", [SQUARE, normal(2, 3)]),
    ],
    "indexing": [
        case("SLICE", [X, [1, 0, 4], [1, -1, 7]]),
        case("SLICE", [X, np.int32([0, 1, 4]), np.int32([-1, 2, 3])]),
        sliced([0, -1, 17], [9, 0, 2], [1, -1, -3], endMask=2),
        sliced([1, 0, -2], [2, 0, 0], [1, 1, 1], shrinkAxisMask=5, beginMask=2, endMask=2),
        sliced([0, 0, 3], [0, 0, 9], [1, 1, 2], ellipsisMask=2, newAxisMask=1),
        case("GATHER", [X, np.int32([[2, 0], [1, 1]])], "Gather", axis=1),
        case("GATHER", [X, np.int32([[2, 0], [18, 1]])], "Gather", axis=2, batchDims=1),
        case("GATHER_ND", [X, np.int32([[1, 2], [0, 0]])]),
        case("EMBEDDING_LOOKUP", [np.int32([2, 0]), X[0]]),
        case("SCATTER_ND", [np.int32([[1], [3], [1]]), X[0], [4, 19]]),
        case(
            "SPARSE_TO_DENSE",
            [np.int32([1, 4]), np.int32([6]), np.float32([7, 8]), ONE],
            "SparseToDense",
        ),
        case(
            "SPARSE_TO_DENSE", [np.int32([[0, 1], [2, 0]]), [3, 2], ONE, ONE * 2], "SparseToDense"
        ),
        case("DYNAMIC_UPDATE_SLICE", [X, normal(1, 2, 4), np.int32([1, -4, 30])]),
        case("REVERSE_SEQUENCE", [X, np.int32([5, 19])], "ReverseSequence", seqDim=2),
        case("SEGMENT_SUM", [normal(4, 3), np.int32([0, 0, 1, 2])]),
        *(
            case(f"UNSORTED_SEGMENT_{kind}", [normal(6, 3), IDS, [4]])
            for kind in ("SUM", "PROD", "MAX", "MIN")
        ),
        case("ONE_HOT", [IDS, np.int32(3), ONE, ONE * 2], "OneHot", axis=-1),
        case("TOPK_V2", [X.round(), [4]], out=[F, I]),
        case("UNIQUE", [integers(30, dtype=np.int32, most=4)], "Unique", [I, I], idxOutType=2),
        case("WHERE", [TRUTH], out=[L]),
    ],
    "nan": [
        *(case(name, [WITH_NAN, WITH_NAN[::-1].copy()]) for name in ("MAXIMUM", "MINIMUM")),
        *(case(name, [WITH_NAN, [1]], "Reducer") for name in ("REDUCE_MAX", "REDUCE_MIN")),
        *(
            case(f"ARG_{kind.upper()}", [WITH_NAN, [0]], f"Arg{kind}", [I], outputType=2)
            for kind in ("Max", "Min")
        ),
        case("TOPK_V2", [WITH_NAN[:2], [4]], out=[F, I]),
        case("UNSORTED_SEGMENT_MAX", [WITH_NAN, np.int32([0, 0, 0]), [1]]),
        case("RESIZE_BILINEAR", [WITH_NAN.reshape(1, 3, 4, 1), [3, 8]], "ResizeBilinear"),
    ],
    "roundings": [
        *(
            case("RANGE", list(np.float32(ends)))
            for ends in [(0, 1, 0.01), (1, 0, -0.02), (0, 3000, 0.3)]
        ),
        case("FLOOR_DIV", [np.float32([1, 6, 2, -1]), np.float32([0.1, 0.2, 0.4, 0.1])]),
        *(
            case("RESIZE_NEAREST_NEIGHBOR", [x, size], "ResizeNearestNeighbor", **flags)
            for x, size, flags in [
                (normal(1, 1, 2, 1), [1, 83], {"alignCorners": True}),
                (IMAGE, [1, 1], {"alignCorners": True, "halfPixelCenters": True}),
            ]
        ),
        case("ADD", [X, Y], "Add", fusedActivationFunction=4),
    ],
    "integers": [
        case("ARG_MAX", [TRUTH, [2]], "ArgMax", [I], outputType=2),
        case("ARG_MIN", [TRUTH, [0]], "ArgMin", [I], outputType=2),
        case("RIGHT_SHIFT", [INTS, np.int32([-1, -3, 40, 32, 1, 31])], out=[I]),
        case("MEAN", [np.int32([[2**31 - 1, 2**31 - 5, 7], [-7, 0, 0]]), [1]], "Reducer", [I]),
        case("MEAN", [np.zeros((2, 0), np.int32), [1]], "Reducer", [I]),
        case(
            "AVERAGE_POOL_2D",
            [integers(1, 4, 3, 2)],
            "Pool2D",
            [np.int8(0)],
            filterHeight=2,
            filterWidth=2,
            **STEPS,
        ),
        case("BATCH_MATMUL", [scaled(integers(2, 3)), scaled(integers(3, 4))], "BatchMatMul", [I]),
    ],
    "scales that mean nothing": [
        *(
            case(name.upper(), [scaled(INTS), scaled(DIVISORS)], name, [scaled(I)])
            for name in ("Add", "Sub", "Mul", "Div")
        ),
        *(
            case(name, [scaled(INTS), scaled(DIVISORS)], out=[scaled(I)])
            for name in ("SQUARED_DIFFERENCE", "FLOOR_MOD", "ADD_N")
        ),
        *(
            case(name, [scaled(np.int64(INTS)), [0]], "Reducer", [scaled(L)])
            for name in ("SUM", "MEAN")
        ),
        case("ABS", [scaled(INTS)], out=[scaled(I)]),
        case("LESS", [scaled(INTS), Quantised(DIVISORS, 0.0)], out=[B]),
        case("PAD", [scaled(INTS), [[1, 2]]], out=[scaled(I)]),
        case("CONCATENATION", [scaled(INTS), Quantised(INTS, 2.0)], "Concatenation", [scaled(I)]),
        case("SCATTER_ND", [scaled(np.int32([[1]])), scaled(np.int8([5])), [3]], out=[np.int8(0)]),
    ],
    "odd shapes": [
        *(case("MATRIX_SET_DIAG", [normal(*shape), normal(2)]) for shape in [(2, 4), (4, 2)]),
        case("SQUEEZE", [normal(1, 3, 1)], "Squeeze", squeezeDims=[0, -3]),
        case("RESHAPE", [normal(0, 3, 2), [0, -1]]),
        case("SELECT_V2", [np.array([True]), ONE, ONE * 2]),
        case("DYNAMIC_UPDATE_SLICE", [ONE, ONE * 2, np.int32([])]),
        case("FULLY_CONNECTED", [X, normal(5, 19), normal(1, 1, 5)], "FullyConnected"),
        case("SPLIT_V", [X, np.int32([4, -1]), [2]], "SplitV", [F] * 2, numSplits=2),
        case("SPACE_TO_BATCH_ND", [IMAGE, np.int32([2, 3]), np.int32([[1, 1], [0, 2]])]),
        case("BATCH_TO_SPACE_ND", [normal(6, 2, 3, 2), np.int32([2, 3]), [[1, 0], [0, 2]]]),
        sliced([0, -9, -20], [2, -9, 0], [1, -1, -1], endMask=6),
        sliced(*np.int32([[0, -1, 17], [9, 0, 2], [1, -1, -3]])),
        sliced([-2, -1, -30], [2, -2, 5], [1, -1, 2], offset=True),
        sliced(np.int32([1, -2, -4]), [1, 2, 4], [1, 1, 1], offset=True, beginMask=1),
    ],
}
