"""Single operators and short chains, at the sizes that real models give them."""

import numpy as np
import onnx
from onnx import TensorProto

from bench.sweep.sketch import Data, Sketch, between, indices, weights

CASES = {}
"""Each takes a `Sketch`, and gives its outputs."""
LEEWAY = {"resize-bytes": 1, "random-normal": np.inf}
"""ONNX leaves open how these round, and what they draw."""


def one(name, operator, *operands, **attributes):
    CASES[name] = lambda net: getattr(net, operator)(*operands, **attributes)


def chain(write):
    CASES[write.__name__.replace("_", "-")] = write


def convolution(name, operator, data, filters, pad=0, stride=1, **attributes):
    rank = len(data.split()) - 2
    steps = {"pads": [pad] * 2 * rank, "strides": [stride] * rank}
    one(name, operator, Data(data), weights(filters), **steps, **attributes)


def pool(name, operator, data, taps, stride=1, pad=0, **more):
    rank = len(data.split()) - 2
    window = {"kernel_shape": [taps] * rank, "strides": [stride] * rank, "pads": [pad] * 2 * rank}
    one(name, operator, Data(data), **window, **more)


def boxes(count):
    def draw(random, sizes):
        corners = random.uniform(0, 600, (1, count, 2))
        return np.dstack([corners, corners + random.uniform(20, 120, corners.shape)])

    return Data(f"1 n={count} 4", draw)


def regions(random, sizes):
    return np.sort(random.uniform(0, 50, sizes))


def small_regions_and_a_whole_one(random, sizes):
    corners = random.uniform(0, 93, (sizes[0], 2))
    return np.vstack([[0, 0, 100, 100], np.hstack([corners, corners + 7])[1:]])


for name, *rest in [
    ("4x4", "b=1 128 h=32 w=32", "128 64 4 4", 1, 2),
    ("2x2", "b=1 128 h=64 w=64", "128 64 2 2", 0, 2),
    ("vocoder", "b=1 256 n=400", "256 128 16", 4, 8),
    ("istft", "b=1 1026 n=200", "1026 1 1024", 0, 256),
    ("3d", "b=1 64 d=16 h=16 w=16", "64 32 2 2 2", 0, 2),
]:
    convolution(f"transposed-{name}", "ConvTranspose", *rest)
convolution("transposed-depthwise", "ConvTranspose", "b=1 64 h=64 w=64", "64 1 4 4", 1, 2, group=64)
convolution("conv-dilated", "Conv", "b=1 64 n=8000", "64 64 7", 15, dilations=[5])
for name, groups, *rest in [
    ("long-depthwise", 256, "b=1 256 n=1000", "256 1 31", 15),
    ("fir", 1, "b=1 1 n=160000", "1 1 101"),
    ("to-sound", 1, "b=1 32 n=64000", "1 32 7", 3),
    ("3d", 1, "b=1 32 d=16 h=28 w=28", "32 32 3 3 3", 1),
    ("3d-depthwise", 48, "b=1 48 d=16 h=28 w=28", "48 1 3 3 3", 1),
    ("groups", 32, "b=1 128 h=56 w=56", "128 4 3 3", 1),
    ("groups-batch", 32, "b=32 128 h=14 w=14", "128 4 3 3", 1),
    ("multiplier", 32, "b=1 32 h=112 w=112", "64 1 3 3", 1),
    ("blur", 3, "b=1 3 h=720 w=1280", "3 1 5 5", 2),
    ("edges", 1, "b=1 1 h=720 w=1280", "2 1 3 3", 1),
    ("to-rgb", 1, "b=1 64 h=256 w=256", "3 64 3 3", 1),
]:
    convolution(f"conv-{name}", "Conv", *rest, group=groups)
one("conv-given-filters", "Conv", Data("b=1 256 h=16 w=16"), Data("256 256 3 3"), pads=[1] * 4)

pool("pool-stem", "MaxPool", "b=1 64 h=112 w=112", 3, 2, 1)
pool("pool-heatmap", "MaxPool", "b=1 1 h=480 w=640", 9, 1, 4)
pool("pool-indices", "MaxPool", "b=1 64 h=112 w=112", 2, 2, results=2)
pool("pool-3d", "MaxPool", "b=1 32 d=32 h=64 w=64", 2, 2)
pool("pool-average", "AveragePool", "b=1 64 h=112 w=112", 2, 2)
pool("pool-trend", "AveragePool", "b=32 7 n=720", 25)
one("pool-global", "GlobalAveragePool", Data("b=32 1280 h=7 w=7"))

for mode in ("nearest", "linear", "cubic"):
    one(f"resize-{mode}", "Resize", Data("b=1 64 h=80 w=80"), None, [1.0, 1, 2, 2], mode=mode)
photo, pixels = Data("1 3 h=1080 w=1920"), indices(255, "1 h=1080 w=1920 3").of("uint8")
for name, data, size, filters in [
    ("photo", photo, [1, 3, 640, 640], 0),
    ("antialias", photo, [1, 3, 224, 224], 1),
    ("masks", Data("1 21 h=64 w=64"), [1, 21, 512, 512], 0),
    ("bytes", pixels, [1, 640, 640, 3], 0),
]:
    one(f"resize-{name}", "Resize", data, None, None, size, mode="linear", antialias=filters)
for name, data, grid in [
    ("features", "b=1 64 h=96 w=96", "b=1 p=96 q=96 2"),
    ("rgb", "b=1 3 h=512 w=512", "b=1 p=512 q=512 2"),
    ("attention", "b=8 32 h=40 w=40", "b=8 p=300 4 2"),
]:
    one(f"grid-{name}", "GridSample", Data(data), between(-1, 1, grid))
for name, data, draw, ratio in [
    ("fixed", "1 256 h=50 w=50", regions, 2),
    ("adaptive", "1 256 h=50 w=50", regions, 0),
    ("uneven", "1 64 h=100 w=100", small_regions_and_a_whole_one, 0),
]:
    given = Data(data), Data("n=100 4", draw), indices(1, "n=100")
    one(f"roi-{name}", "RoiAlign", *given, output_height=7, output_width=7, sampling_ratio=ratio)

one("depth-to-space", "DepthToSpace", Data("b=1 64 h=128 w=128"), blocksize=2, mode="CRD")
one("pad-reflect", "Pad", Data("b=1 32 h=256 w=256"), [0, 0, 3, 3] * 2, mode="reflect")
one("tile", "Tile", Data("b=64 256"), [8, 8])
one("slice-steps", "Slice", Data("b=1 3 h=640 w=640"), [0, 0], [9999] * 2, [2, 3], [2, 2])
one("concat-narrow", "Concat", *(Data(f"n=100000 {width}") for width in (2, 2, 1)), axis=1)
one("triangle", "Trilu", Data("b=8 n=512 n=512"))
one("transpose-square", "Transpose", Data("n=2048 m=2048"))
one("transpose-features", "Transpose", Data("b=1 64 h=128 w=128"), perm=[0, 2, 3, 1])
one("transpose-rgb", "Transpose", Data("b=1 3 h=640 w=640"), perm=[0, 2, 3, 1])

one("gather-rows", "Gather", weights("30000 256"), indices(30000, "b=32 n=128"))
one("gather-columns", "Gather", Data("b=256 4096"), indices(4096, "n=1024"), axis=1)
one("gather-elements", "GatherElements", Data("b=512 1000"), indices(1000, "b=512 n=500"), axis=1)
one("gather-nd", "GatherND", Data("200 200 64"), indices(200, "n=10000 2"))
rows = Data("m=2000 1", lambda random, sizes: random.choice(20000, sizes, replace=False), "int64")
one("scatter-rows", "ScatterND", Data("n=20000 64"), rows, Data("m=2000 64"))
edges = Data("m=20000 64", lambda random, _: random.integers(5000, size=(20000, 1)).repeat(64, 1))
given = Data("n=5000 64"), edges.of("int64"), Data("m=20000 64")
one("scatter-add", "ScatterElements", *given, reduction="add")
one("one-hot", "OneHot", indices(1000, "n=1000"), 1000, [0.0, 1])
one("unique", "Unique", indices(1000, "n=100000"))

for k, data in [
    (1, "b=1 50257"),
    (2, "b=4096 8"),
    (5, "b=32 1000"),
    (10, "b=1 1000000"),
    (20, "b=1024 1024"),
    (50, "b=1 151936"),
    (300, "b=1 24000"),
    (50257, "b=1 50257"),
]:
    one(f"top-{k}", "TopK", Data(data), [k], results=2)
one("argmax-rows", "ArgMax", Data("b=32 50257"), axis=1)
one("argmax-channels", "ArgMax", Data("b=1 21 h=512 w=512"), axis=1)
scores, rare = between(0, 1, "1 1 n=5000"), Data("1 80 n=8400", lambda x, n: x.random(n) ** 4000)
one("suppress-one-class", "NonMaxSuppression", boxes(5000), scores, [300], [0.5], [0.05])
one("suppress-80-classes", "NonMaxSuppression", boxes(8400), rare, [100], [0.5], [0.25])
one("cumsum-rows", "CumSum", Data("b=32 n=50000"), 1)
one("cumsum-columns", "CumSum", Data("b=1000 n=1000"), 0)

for name, equation, *shapes in [
    ("attention", "bhid,bhjd->bhij", "b=1 8 n=256 64", "b=1 8 m=256 64"),
    ("masks", "bqc,bchw->bqhw", "b=1 100 256", "b=1 256 h=64 w=64"),
    ("chain", "ij,jk,kl->il", "n=512 512", "512 512", "512 8"),
]:
    one(f"einsum-{name}", "Einsum", *map(Data, shapes), equation=equation)
for name, left, right in [
    ("tiny-batch", Data("n=20000 4 4"), Data("n=20000 4 4")),
    ("column", Data("n=20000 384"), Data("384 1")),
    ("dot", Data("n=4000000"), Data("n=4000000")),
    ("head", Data("n=20000 256"), weights("256 1")),
    ("points", Data("n=200000 3"), weights("3 3")),
    ("given", Data("n=512 k=512"), Data("k=512 m=512")),
    *((x, Data("n=256 512").of(x), weights("512 512").of(x)) for x in ("float64", "float16")),
    ("int64", indices(9, "n=256 256"), indices(9, "256 256")),
]:
    one(f"product-{name}", "MatMul", left, right)
one("product-row", "Gemm", Data("1 384"), Data("n=20000 384"), transB=1)
# With larger numbers, ONNX Runtime's sums saturate on some CPUs.
given = indices(255, "b=12 n=128 64").of("uint8"), indices(63, "b=12 64 n=128").of("int8")
one("product-bytes", "MatMulInteger", *given)
for batch in (1, 32):
    steps = Data(f"n=100 b={batch} 128")
    one(
        f"lstm-{batch}",
        "LSTM",
        steps,
        weights("1 1024 128"),
        weights("1 1024 256"),
        hidden_size=256,
    )
    both_ways = {"direction": "bidirectional", "hidden_size": 128, "linear_before_reset": 1}
    one(f"gru-{batch}", "GRU", steps, weights("2 384 128"), weights("2 384 128"), **both_ways)

cube = Data("b=64 n=128 m=256")
for axis in range(3):
    one(f"sum-axis-{axis}", "ReduceSum", cube, [axis])
    one(f"max-axis-{axis}", "ReduceMax", cube, [axis])
one("sum-all", "ReduceSum", cube)
one("sum-of-3", "ReduceSum", Data("n=500000 3"), [1])
one("max-of-80", "ReduceMax", Data("n=8400 80"), [1])
one("softmax-channels", "Softmax", Data("b=1 21 h=256 w=256"), axis=1)
one("softmax-of-2", "Softmax", Data("n=200000 2"))
one("log-softmax", "LogSoftmax", Data("b=32 50257"))
scale = weights("64", 1)
one("instance-norm", "InstanceNormalization", Data("b=1 64 h=128 w=128"), scale, scale)
one("local-norm", "LRN", Data("b=1 96 h=55 w=55"), size=5)

for size, hop, length in ((400, 160, 160000), (2048, 512, 220500)):
    one(f"stft-{size}", "STFT", Data(f"b=1 n={length} 1"), hop, weights(str(size), 1), size)
for name, data in {"1024": "b=32 1024 2", "65536": "b=1 65536 2", "any": "b=8 n=4096 2"}.items():
    one(f"dft-{name}", "DFT", Data(data))

million, positive = Data("n=1000000"), between(0.1, 3, "n=1000000")
for operator in ("Sin", "Log", "Sqrt", "Softplus", "Atan", "Round", "Mish", "Elu"):
    one(operator.lower(), operator, positive)
one("power", "Pow", positive, 2.2)
for operator in ("Exp", "Tanh", "Sigmoid"):
    one(f"{operator.lower()}-float64", operator, million.of("float64"))
one("add-float16", "Add", million.of("float16"), million.of("float16"))
one("add-open-sizes", "Add", Data("b=1000 n=1000"), Data("c=1000 m=1000"))
one("cast-to-float16", "Cast", million, to=TensorProto.FLOAT16)
one("cast-from-float16", "Cast", million.of("float16"), to=TensorProto.FLOAT)
one("cast-to-int32", "Cast", between(-300, 300, "n=1000000"), to=TensorProto.INT32)
one("cast-to-bytes", "Cast", between(0, 255, "n=1000000"), to=TensorProto.UINT8)
one("quotient", "Div", indices(10**6, "n=1000000"), 80)
one("remainder", "Mod", indices(10**6, "n=1000000"), 80)
one("quantise", "QuantizeLinear", million, 0.02, np.uint8(128))
one("random-normal", "RandomNormalLike", million)


@chain
def transpose_bytes(net: Sketch):
    image = indices(255, "b=1 h=640 w=640 3").of("uint8")
    return net.Cast(net.Transpose(image, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)


@chain
def embedding_bag(net: Sketch):
    rows = net.Gather(weights("100000 64"), indices(100000, "b=256 n=40"))
    return net.ReduceSum(rows, [1], keepdims=0)


@chain
def nonzero(net: Sketch):
    return net.NonZero(net.Greater(Data("h=1000 w=1000"), 2.0))


@chain
def compress(net: Sketch):
    return net.Compress(Data("n=25200 85"), net.Greater(Data("n=25200"), 2.0), axis=0)


@chain
def where(net: Sketch):
    a, b = net.tensor(million), net.tensor(million)
    return net.Where(net.Greater(a, b), a, b)


@chain
def sequence_append(net: Sketch):
    body = onnx.parser.parse_graph(f"""
        trip (int64 number, bool going, seq(float[256]) old) => (bool more, seq(float[256]) new) {{
            more = Identity(going)
            new = SequenceInsert(old, {net.tensor(Data("256"))})
        }}""")
    trips = Data("", lambda *_: 2000, "int64")
    return net.ConcatFromSequence(net.Loop(trips, True, net.SequenceEmpty(), body=body), axis=0)
