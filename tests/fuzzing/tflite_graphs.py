"""Moves for TFLite graphs in float32 and int8. LiteRT's reference kernels are the oracle."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.flatbuffers_support import Flat, Quantised
from tests.fuzzing.growing import SIZES, Grower, Tensor, require

MOVES = []


class TfliteGrower(Grower):
    moves, suffix = MOVES, "tflite"

    def first(self):
        return self.fresh(
            self.shape(self.pick([2, 3, 4, 4, 4]), 2000), self.pick([np.float32, np.int8])
        )

    def fresh(self, shape, dtype, scale=None, zero=None):
        details = {}
        if dtype == np.int8:
            details["scale"] = scale or float(self.random.uniform(0.01, 0.06))
            details["zero"] = int(self.random.integers(-60, 60)) if zero is None else zero
        return Tensor(self.name(), self.numbers(shape, dtype), details=details)

    def rescaled(self, x, **fixed):
        """Of the same type, with a quantisation of its own."""
        return self.fresh([1], x.dtype, **fixed)

    def partner(self, shape, dtype, **fixed):
        fitting = [x for x in self.pool if x.shape == tuple(shape) and x.dtype == dtype]
        if fitting and not fixed and self.chance(0.5):
            return self.pick(fitting)
        made = self.fresh(shape, dtype, **fixed)
        return made if self.chance(0.6) else _example(made)

    def apply(self, operator, x, *operands, like=None, moves_only=False, **fields):
        exact = moves_only or x.dtype == np.int8
        return self.add(operator, x, *operands, like=like or x, exact=exact, **fields)

    def serialise(self, cut, is_trial=False):
        """In a trial, LiteRT works the shapes of the results out."""
        (inputs, steps), flat = cut.walk(), Flat()
        numbers = {x: flat.input(_example(x), name=x.name) for x in inputs}
        for step in steps:
            operands = [numbers[x] if isinstance(x, Tensor) else x for x in step.operands]
            results = [
                _example(x, x.data.reshape(-1)[:1] if is_trial else x.data) for x in step.results
            ]
            made = flat.op(step.operator, operands, results, **step.attributes)
            for result, number in zip(step.results, made):
                flat.graph.tensors[number].name = result.name + "_unused" * (result in cut.fed)
                numbers.setdefault(result, number)
        return flat.finish(*(numbers[x] for x in cut.outputs)), flat.feeds

    def oracle(self, data, feeds):
        inner = Interpreter(
            model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
        )
        inner.allocate_tensors()
        for each in inner.get_input_details():
            inner.set_tensor(each["index"], feeds[each["name"]])
        inner.invoke()
        return [inner.get_tensor(each["index"]) for each in inner.get_output_details()]


def _example(x, data=None):
    data = x.data if data is None else data
    return Quantised(data, **x.details) if x.details else data


def move(function):
    MOVES.append(function)
    return function


def _activation(g):
    return {"fusedActivationFunction": g.pick([0, 0, 1, 3])}


def _weights(g, x, shape, axis):
    """With a bias, and a result whose scale suits the sums."""
    depth = np.prod(shape) // shape[axis]
    if x.dtype == np.float32:
        return (g.numbers(shape, scale=depth**-0.5), g.numbers([shape[axis]])), x
    scales = g.random.uniform(0.5, 1, g.pick([1, shape[axis]])) / 70 / depth**0.5
    weight = Quantised(g.numbers(shape, np.int8).clip(-127), scales, axis=axis)
    bias = Quantised(
        g.numbers([shape[axis]], np.int32) * 9, np.float32(scales) * np.float32(x.details["scale"])
    )
    return (weight, bias), g.rescaled(x)


def _windows(g, x):
    require(x.ndim == 4)
    taps = [min(g.pick([1, 2, 3, 3]), n) for n in x.shape[1:3]]
    fields = {"padding": g.pick([0, 1]), "strideH": g.pick([1, 2]), "strideW": g.pick([1, 2])}
    return taps, fields | _activation(g)


@move
@move
def convolve(g, x):
    taps, fields = _windows(g, x)
    if g.chance(0.6):
        operands, like = _weights(g, x, (g.pick(SIZES), *taps, x.shape[3]), 0)
        return g.apply("CONV_2D", x, *operands, like=like, options="Conv2D", **fields)
    fields["depthMultiplier"] = times = g.pick([1, 1, 2])
    operands, like = _weights(g, x, (1, *taps, x.shape[3] * times), 3)
    return g.apply(
        "DEPTHWISE_CONV_2D", x, *operands, like=like, options="DepthwiseConv2D", **fields
    )


@move
def dense(g, x):
    require(x.ndim)
    operands, like = _weights(g, x, (g.pick(SIZES), x.shape[-1]), 0)
    fields = {"keepNumDims": g.chance(0.5), **_activation(g)}
    g.apply("FULLY_CONNECTED", x, *operands, like=like, options="FullyConnected", **fields)


@move
def pool(g, x):
    (height, width), fields = _windows(g, x)
    name = g.pick(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
    g.apply(name, x, options="Pool2D", filterHeight=height, filterWidth=width, **fields)


@move
@move
def binary(g, x):
    name, other = g.pick(["Add", "Sub", "Mul"]), g.partner(g.thinned(x.shape) or [1], x.dtype)
    g.apply(name.upper(), x, other, like=g.rescaled(x), options=name, **_activation(g))


@move
def extreme(g, x):
    other = g.partner(x.shape, x.dtype, **x.details)
    g.apply(g.pick(["MAXIMUM", "MINIMUM"]), x, other, moves_only=True)


@move
def activate(g, x):
    require(x.ndim)
    name = g.pick(["RELU", "RELU6", "LOGISTIC", "TANH", "SOFTMAX", "HARD_SWISH", "LEAKY_RELU"])
    unit = {"scale": 1 / 256, "zero": -128}
    fixed = {"LOGISTIC": unit, "SOFTMAX": unit, "TANH": {"scale": 1 / 128, "zero": 0}}.get(name, {})
    fields = {
        "SOFTMAX": {"options": "Softmax", "beta": 1.0},
        "LEAKY_RELU": {"options": "LeakyRelu", "alpha": 0.2},
    }
    g.apply(name, x, like=g.rescaled(x, **fixed), **fields.get(name, {}))


@move
def mean(g, x):
    axes = sorted({g.axis(x), g.axis(x)})
    g.apply("MEAN", x, axes, like=g.rescaled(x), options="Reducer", keepDims=g.chance(0.6))


@move
def rearrange(g, x):
    require(x.ndim)
    name, operand = g.pick(
        [
            ("RESHAPE", g.factors(x.size)),
            ("TRANSPOSE", g.random.permutation(x.ndim).tolist()),
            ("PAD", g.random.integers(0, 3, (x.ndim, 2)).tolist()),
        ]
    )
    g.apply(name, x, operand, moves_only=True)


@move
def slice_(g, x):
    require(x.ndim)
    starts = [int(g.random.integers(n)) // 2 for n in x.shape]
    steps = [g.pick([1, 1, 2]) for _ in x.shape]
    g.apply(
        "STRIDED_SLICE", x, starts, list(x.shape), steps, options="StridedSlice", moves_only=True
    )


@move
def concatenate(g, x):
    axis, shape = g.axis(x), list(x.shape)
    shape[axis] = g.pick([1, 3, 16])
    other = g.partner(shape, x.dtype, **x.details)
    g.apply("CONCATENATION", x, other, options="Concatenation", axis=axis, moves_only=True)


@move
def gather(g, x):
    axis = g.axis(x)
    indices = Tensor(g.name(), g.random.integers(x.shape[axis], size=3, dtype=np.int32))
    g.apply("GATHER", x, indices, options="Gather", axis=axis, moves_only=True)


@move
def convert(g, x):
    require(x.is_exact)
    if x.dtype == np.int8 and g.chance(0.5):
        g.add("DEQUANTIZE", x, like=g.fresh([1], np.float32))
    else:
        g.add("QUANTIZE", x, like=g.fresh([1], np.int8), exact=True)
