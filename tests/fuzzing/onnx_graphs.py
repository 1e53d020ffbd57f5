"""Moves for every family of ONNX operators. ONNX Runtime, with its optimiser off, is the oracle."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.fuzzing.growing import SIZES, Grower, Tensor, require
from tests.support import onnx_runtime

MOVES = []
_TYPES = (np.float32, np.float32, np.float64, np.int32, np.int64, np.int8, np.uint8, np.bool_)


class OnnxGrower(Grower):
    moves, suffix = MOVES, "onnx"

    def first(self):
        shape = self.shape(self.pick([0, 1, 2, 2, 3, 3, 4, 4]))
        if shape and self.chance(0.06):
            shape[self.random.integers(len(shape))] = 0
        self.is_symbolic = self.chance(0.25)
        return self.fed(self.numbers(shape, np.float32 if self.chance(0.8) else self.pick(_TYPES)))

    def fed(self, data):
        name = self.name()
        is_open = [self.is_symbolic and self.chance(0.5) for _ in data.shape]
        shape = [f"{name}_{at}" if is_open[at] else n for at, n in enumerate(data.shape)]
        return Tensor(name, data, details={"shape": shape})

    def either(self, data):
        """A constant or an input."""
        return self.fed(np.asarray(data)) if self.chance(0.4) else np.asarray(data)

    def given(self, numbers, probability=0.15):
        """Integers, as a constant or as an input of fixed shape."""
        data = np.asarray(numbers, np.int64)
        return Tensor(self.name(), data) if self.chance(probability) else data

    def partner(self, shape, dtype, scale=1.0):
        fitting = [x for x in self.pool if x.shape == tuple(shape) and x.dtype == dtype]
        if fitting and self.chance(0.5):
            return self.pick(fitting)
        return self.either(self.numbers(shape, dtype, scale))

    def serialise(self, cut, is_trial=False):
        (inputs, steps), nodes, constants = cut.walk(), [], []

        def name_of(operand):
            if operand is None or isinstance(operand, Tensor):
                return operand.name if operand else ""
            constants.append(numpy_helper.from_array(np.asarray(operand), f"c{len(constants)}"))
            return constants[-1].name

        for step in steps:
            results = [x.name + "_unused" * (x in cut.fed) for x in step.results]
            nodes.append(
                helper.make_node(
                    step.operator, list(map(name_of, step.operands)), results, **step.attributes
                )
            )
        declared = [_info(x.name, x.dtype, x.details.get("shape", x.shape)) for x in inputs]
        outputs = [helper.make_empty_tensor_value_info(x.name) for x in cut.outputs]
        graph = helper.make_graph(nodes, "random", declared, outputs, constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
        return model.SerializeToString(), {x.name: x.data for x in inputs}

    def oracle(self, data, feeds):
        return onnx_runtime(onnx.load_from_string(data), feeds)


def _info(name, dtype, shape=None):
    return helper.make_tensor_value_info(name, _code(dtype), shape)


def _code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def move(function):
    MOVES.append(function)
    return function


def floats(x, least_rank=0):
    require(x.dtype.kind == "f" and x.ndim >= least_rank)
    return x


@move
def smooth(g, x):
    names = (
        "Tanh Sigmoid Erf Sin Cos Atan Softplus Softsign Elu Selu Gelu HardSwish HardSigmoid Mish"
    )
    g.add(g.pick([*names.split(), "LeakyRelu", "Exp"]), floats(x))


@move
def roots_and_logarithms(g, x):
    positive = g.add("Add", g.add("Abs", floats(x)), np.ones((), x.dtype))
    name = g.pick(["Sqrt", "Log", "Reciprocal", "Pow", "Div"])
    exponent = np.asarray(g.pick([2, 3, 0.5, -1, 1.5]), x.dtype)
    g.add(name, *{"Pow": (positive, exponent), "Div": (x, positive)}.get(name, [positive]))


@move
def piecewise(g, x):
    name = g.pick(["Neg", "Abs", "Relu", "Clip", "Identity", "Not", "BitwiseNot"])
    bounds = [g.either(np.asarray(n).astype(x.dtype)) for n in (g.pick([0, -1]), 1)] * (
        name == "Clip"
    )
    g.add(name, x, *bounds, exact=True)


@move
def jump(g, x):
    require(x.is_exact)
    g.add(g.pick(["Floor", "Ceil", "Round", "Sign", "IsNaN", "Hardmax"]), x, exact=True)


@move
@move
def binary(g, x):
    names = {"f": "Add Sub Mul Max Min PRelu", "b": "And Or Xor"}
    name = g.pick(names.get(x.dtype.kind, "Add Sub Max Min BitwiseAnd BitwiseXor").split())
    pair = [x, g.partner(g.thinned(x.shape), x.dtype)][:: 1 if name == "PRelu" else g.pick([1, -1])]
    g.add(name, *pair, exact=x.dtype.kind != "f" or name in ("Max", "Min"))


@move
def integer_division(g, x):
    require(x.dtype.kind in "iu")
    divisors = g.random.choice([1, 2, 3, 7, *[-2, -5] * (x.dtype.kind == "i")], g.thinned(x.shape))
    g.add(g.pick(["Div", "Mod", "Mul"]), x, g.either(np.asarray(divisors, x.dtype)), exact=True)


@move
def compare(g, x):
    other = g.partner(g.thinned(x.shape), x.dtype)
    require(x.is_exact and getattr(other, "is_exact", True))
    mask = g.add(g.pick(["Less", "Equal", "GreaterOrEqual"]), x, other, exact=True)
    if g.chance(0.7):
        g.add("Where", mask, x, g.partner(g.thinned(x.shape), x.dtype), exact=True)


@move
def cast(g, x):
    to = np.dtype(g.pick(_TYPES))
    require(to.kind == "f" or (x.is_exact and (x.dtype.kind != "f" or to.kind != "u")))
    g.add("Cast", x, to=_code(to), exact=True)


@move
def reshape(g, x):
    if x.size and g.chance(0.7):
        shape = g.factors(x.size)
        g.add("Reshape", x, g.given([*shape[:-1], g.pick([-1, shape[-1]])]), exact=True)
    elif g.chance(0.5):
        g.add("Flatten", x, axis=g.axis(x), exact=True)
    else:
        g.add("Unsqueeze", x, [g.pick([0, -1, x.ndim // 2])], exact=True)


@move
def transpose(g, x):
    require(x.ndim > 1)
    g.add("Transpose", x, perm=g.random.permutation(x.ndim).tolist(), exact=True)


@move
def slice_(g, x):
    axis = g.axis(x)
    start, end = (g.pick([-99, 99, *range(-x.shape[axis], x.shape[axis])]) for _ in range(2))
    step = g.pick([1, 1, 2, 3, -1, -2])
    require(len(range(x.shape[axis])[start:end:step]) or g.chance(0.1))
    g.add("Slice", x, g.given([start]), g.given([end]), [axis], [step], exact=True)


@move
def concat_or_split(g, x):
    axis, shape = g.axis(x), list(x.shape)
    if g.chance(0.3):
        first = int(g.random.integers(shape[axis] + 1))
        g.add("Split", x, g.given([first, shape[axis] - first]), axis=axis, results=2, exact=True)
    else:
        shape[axis] = g.pick([shape[axis], 0, 1, 3, 16])
        parts = [x, g.partner(shape, x.dtype), x][g.pick([0, 1]) :]
        g.add("Concat", *parts, axis=axis, exact=True)


@move
def pad(g, x):
    require(x.ndim and x.size)
    mode = g.pick(["constant", "constant", "edge", "reflect", "wrap"])
    pads = [min(g.pick([0, 0, 1, 2]), n - (mode == "reflect")) for n in x.shape * 2]
    fill = g.either(g.numbers((), x.dtype)) if mode == "constant" and g.chance(0.5) else None
    g.add("Pad", x, g.given(pads), fill, mode=mode, exact=True)


@move
def spread(g, x):
    if g.chance(0.5):
        shape = [
            g.pick([1, 2, 3]),
            *(g.pick([1, 3]) if n == 1 else g.pick([1, n]) for n in x.shape),
        ]
        g.add("Expand", x, g.given(shape), exact=True)
    else:
        require(x.ndim)
        g.add("Tile", x, g.given([g.pick([1, 1, 2, 3]) for _ in x.shape]), exact=True)


@move
def rearrange(g, x):
    if x.ndim == 4 and g.chance(0.6):
        g.add(g.pick(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2, exact=True)
    else:
        g.add("Trilu", x, g.given(g.pick([-1, 0, 2])), upper=g.pick([0, 1]), exact=True)


@move
def gather(g, x):
    axis, name = g.axis(x), g.pick(["Gather", "Gather", "GatherElements", "GatherND"])
    require(x.size)
    if name == "GatherND":
        rows = np.stack([g.random.integers(n, size=3) for n in x.shape[: axis + 1]], -1)
        return g.add(name, x, g.given(rows, 0.5), exact=True)
    shape = g.shape(g.pick([0, 1, 2]), 20) if name == "Gather" else x.shape
    indices = g.random.integers(-x.shape[axis], x.shape[axis], shape)
    return g.add(name, x, g.either(indices), axis=axis, exact=True)


@move
def scatter(g, x):
    require(x.ndim and x.size and x.dtype != bool)
    places = g.random.permutation(len(x.data))[: g.pick([1, 2, 5])]
    updates = g.partner((len(places), *x.shape[1:]), x.dtype)
    reduction = g.pick(["none", "add", "max"])
    g.add(
        "ScatterND",
        x,
        g.given(places[:, None], 0.5),
        updates,
        reduction=reduction,
        exact=reduction != "add",
    )


@move
@move
def reduce(g, x):
    names = "Sum Mean Max Min L1 L2 SumSquare LogSumExp" if x.dtype.kind == "f" else "Max Min Sum"
    name, axes = g.pick(names.split()), sorted({g.axis(x), g.axis(x)})
    require(x.size or name == "Sum")
    is_exact = x.dtype.kind != "f" or name in ("Max", "Min")
    result = g.add(f"Reduce{name}", x, axes, keepdims=(keeps := g.pick([0, 1])), exact=is_exact)
    if keeps and g.chance(0.6):
        g.add("Sub", x, result, exact=x.dtype.kind != "f")


@move
def cumulate(g, x):
    flags = {name: g.pick([0, 1]) for name in ("exclusive", "reverse")}
    g.add("CumSum", x, np.int64(g.axis(x)), exact=x.dtype.kind != "f", **flags)


@move
def select(g, x):
    require(x.is_exact and x.size)
    axis, name = g.axis(x), g.pick(["ArgMax", "ArgMin", "TopK", "NonZero", "Unique", "Compress"])
    if name == "TopK":
        count = g.given([g.random.integers(x.shape[axis]) + 1])
        g.add(name, x, count, axis=axis, largest=g.pick([0, 1]), results=2, exact=True)
    elif name == "Compress":
        g.add(name, x, g.either(g.numbers([x.shape[axis]], bool)), axis=axis, exact=True)
    elif name.startswith("Arg"):
        g.add(name, x, axis=axis, select_last_index=g.pick([0, 1]), exact=True)
    else:
        g.add(name, x, results=4 if name == "Unique" else 1, exact=True)


@move
def from_shape(g, x):
    shape = g.add("Shape", x, exact=True)
    if g.chance(0.5):
        g.add("Reshape", g.add("Flatten", x, axis=0, exact=True), shape, allowzero=1, exact=True)
    else:
        size = g.add("Gather", shape, np.int64(g.axis(x)), exact=True)
        g.add("Range", np.int64(g.pick([0, 2])), size, np.int64(g.pick([1, 2])), exact=True)


@move
def normalise(g, x):
    axis = g.axis(floats(x, 1))
    name = g.pick(["Softmax", "LogSoftmax", "Layer", "Batch", "Instance"])
    require(x.size)
    if name.endswith("max"):
        return g.add(name, x, axis=axis)
    if name == "Layer":
        scale = g.partner(x.shape[axis:], x.dtype)
        return g.add("LayerNormalization", x, scale, axis=axis, epsilon=0.5)
    scale, bias, mean = (g.numbers(x.shape[1:2], x.dtype) for _ in range(3))
    statistics = [mean, mean**2] * (name == "Batch")
    return g.add(f"{name}Normalization", x, scale, bias, *statistics, epsilon=0.5)


@move
@move
def product(g, x):
    depth, columns = floats(x, 1).shape[-1], g.pick(SIZES)
    batch = g.thinned(x.shape[:-2]) if g.chance(0.4) else []
    weight = g.partner((*batch, depth, columns), x.dtype, max(depth, 1) ** -0.5)
    if x.ndim == 2 and g.chance(0.4):
        g.add(
            "Gemm",
            x,
            weight,
            g.partner(g.thinned((len(x.data), columns)), x.dtype),
            alpha=0.5,
            beta=2.0,
        )
    else:
        g.add("MatMul", x, weight)


@move
def attention(g, x):
    (*batch, _, depth), length = floats(x, 3).shape, g.pick(SIZES)
    require(x.size)
    scores = g.add("MatMul", x, g.fed(g.numbers((*batch, depth, length), x.dtype, 1 / depth)))
    g.add("MatMul", g.add("Softmax", scores), g.partner((*batch, length, g.pick(SIZES)), x.dtype))


def _windows(g, x):
    require(x.ndim >= 3 and x.size)
    taps = [g.pick([1, 2, 3, 3]) for _ in x.shape[2:]]
    pads = [g.pick([0, n // 2]) for n in taps * 2]
    require(all(n + a + b >= k for n, k, a, b in zip(x.shape[2:], taps, pads, pads[len(taps) :])))
    return {"kernel_shape": taps, "pads": pads, "strides": [g.pick([1, 1, 2]) for _ in taps]}


@move
@move
def convolve(g, x):
    windows = _windows(g, x)
    taps, group = windows["kernel_shape"], g.pick([1, 1, x.shape[1]])
    shape = (group * g.pick(SIZES if group == 1 else [1, 2]), x.shape[1] // group, *taps)
    if x.dtype == np.uint8:
        return g.add(
            "ConvInteger",
            x,
            g.numbers(shape, np.uint8),
            g.either(np.uint8(9)),
            group=group,
            exact=True,
            **windows,
        )
    weight = g.numbers(shape, floats(x).dtype, np.prod(shape[1:]) ** -0.5)
    if group == 1 and g.chance(0.2):
        return g.add("ConvTranspose", x, weight.swapaxes(0, 1), **windows)
    return g.add("Conv", x, g.either(weight), g.numbers(shape[:1]), group=group, **windows)


@move
def pool(g, x):
    windows, name = _windows(g, x), g.pick(["MaxPool", "AveragePool", "GlobalAveragePool"])
    g.add(name, x, exact=name == "MaxPool", **({} if name.startswith("Global") else windows))


@move
def resize(g, x):
    require(floats(x).ndim == 4 and x.size)
    scales, mode = np.float32([1, 1, g.pick([0.5, 1, 2]), 2]), g.pick(["nearest", "linear"])
    require(x.shape[2] % 2 == 0 or scales[2] >= 1)
    g.add("Resize", x, None, scales, mode=mode, exact=mode == "nearest")


@move
def recur(g, x):
    require(x.ndim == 3 and x.size)
    name, hidden = g.pick(["LSTM", "GRU", "RNN"]), g.pick([1, 3, 8])
    direction = g.pick(["forward", "reverse", "bidirectional"])
    rows = (1 + (direction == "bidirectional"), hidden * {"LSTM": 4, "GRU": 3, "RNN": 1}[name])
    weights = (g.numbers((*rows, n), scale=0.4 * n**-0.5) for n in (x.shape[2], hidden))
    g.add(name, x, *weights, hidden_size=hidden, direction=direction, results=2)


@move
def quantise(g, x):
    """ONNX Runtime leaves an integer product of depth 0 unwritten."""
    require(x.size)
    if x.dtype == np.float32:
        require(x.is_exact)
        zero = g.numbers((), g.pick([np.int8, np.uint8]))
        x = g.add("QuantizeLinear", x, np.float32(g.pick([1 / 4, 1 / 32])), zero, exact=True)
    require(x.dtype in (np.int8, np.uint8) and x.ndim)
    zero = g.either(g.numbers((), x.dtype))
    weight = g.numbers((x.shape[-1], g.pick(SIZES)), np.int8) // 2
    if g.chance(0.4):
        return g.add("MatMulInteger", x, g.either(weight), zero, exact=True)
    real = g.add("DequantizeLinear", x, np.float32(1 / 64), zero, exact=True)
    if g.chance(0.5):
        g.add("MatMul", real, g.add("DequantizeLinear", weight, np.float32(1 / 256)))
    return None


def _body(g, x, inputs, carried):
    """Nodes that make a value of the type of `x`, with the help of one that is captured."""
    names = [g.name() for _ in range(2)]
    first = g.pick(["Tanh", "Neg", "Relu"] if x.dtype.kind == "f" else ["Identity", "Neg"])
    nodes = [
        helper.make_node(first, [carried], names[:1]),
        helper.make_node(g.pick(["Add", "Max", "Sub"]), [names[0], x.name], names[1:]),
    ]
    return helper.make_graph(nodes, "body", inputs, [_info(name, x.dtype) for name in names[::-1]])


@move
def branch(g, x):
    graphs = {f"{side}_branch": _body(g, x, [], x.name) for side in ("then", "else")}
    flag = g.either(np.bool_(g.chance(0.5)))
    g.add("If", flag, captured=(x,), results=2, exact=x.dtype.kind != "f", **graphs)


@move
def loop(g, x):
    count, going, carried = (g.name() for _ in range(3))
    inputs = [_info(count, np.int64, []), _info(going, bool, []), _info(carried, x.dtype)]
    body = _body(g, x, inputs, carried)
    body.node.append(helper.make_node("Less", [count, (last := g.name())], [still := g.name()]))
    body.initializer.append(numpy_helper.from_array(np.int64(g.pick([1, 9])), last))
    body.output.insert(0, _info(still, bool, []))
    start, trips = g.partner(x.shape, x.dtype), g.either(np.int64(g.pick([1, 2, 4])))
    g.add(
        "Loop",
        trips,
        np.True_,
        start,
        captured=(x,),
        body=body,
        results=2,
        exact=x.dtype.kind != "f",
    )
