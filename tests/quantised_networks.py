"""Small int8 networks in TFLite's format, with every kind of layer that a chain can hold."""

import numpy as np

from tests.flatbuffers_support import Flat, Quantised, integers


class Network:
    """Each method adds a layer after the last."""

    def __init__(self, seed, *shape):
        self.flat, self.random = Flat(), np.random.default_rng(seed)
        self.x = integers(1, *shape, seed=seed)
        self.last, self.shape = self.flat.input(Quantised(self.x, 0.05, -3)), shape

    def _add(self, name, operands, shape, options, scale=0.05, zero=None, **fields):
        zero = int(self.random.integers(-20, 20)) if zero is None else zero
        result = Quantised(np.zeros((1, *shape), np.int8), scale, zero)
        (self.last,), self.shape = self.flat.op(name, operands, [result], options, **fields), shape

    def _window(self, taps, stride, is_valid=False, dilation=1):
        reach = (taps - 1) * dilation + 1
        is_valid = is_valid and min(self.shape[:2]) >= reach
        sizes = [-((is_valid * (reach - 1) - size) // stride) for size in self.shape[:2]]
        return sizes, {"padding": int(is_valid), "strideH": stride, "strideW": stride}

    def conv(self, outputs, taps, stride=1, is_valid=False, dilation=1):
        """Without `outputs` it is depthwise."""
        channels, (sizes, fields) = self.shape[2], self._window(taps, stride, is_valid, dilation)
        count, shape = outputs or channels, (outputs or 1, taps, taps, channels)
        scales = (
            self.random.uniform(0.5, 1, count) / 73 / taps / np.sqrt(channels if outputs else 1)
        )
        weights = Quantised(
            integers(*shape, seed=self.last, most=127), scales, axis=3 * (not outputs)
        )
        bias = Quantised(integers(count, dtype=np.int32, most=900), scales * 0.05)
        fields |= {"dilationHFactor": dilation, "dilationWFactor": dilation}
        fields |= {} if outputs else {"depthMultiplier": 1}
        name, options = (
            ("CONV_2D", "Conv2D") if outputs else ("DEPTHWISE_CONV_2D", "DepthwiseConv2D")
        )
        self._add(name, [self.last, weights, bias], (*sizes, count), options, **fields)

    def pool(self, name, taps, stride):
        sizes, fields = self._window(taps, stride)
        zero = self.flat.graph.tensors[self.last].quantization.zeroPoint[0]
        fields |= {"filterHeight": taps, "filterWidth": taps, "zero": zero}
        self._add(name, [self.last], (*sizes, self.shape[2]), "Pool2D", **fields)

    def residual(self, width):
        start, channels = self.last, self.shape[2]
        self.conv(width, 1)
        self.conv(None, 3)
        self.conv(channels, 1)
        self._add("ADD", [start, self.last], self.shape, "Add")

    def silu(self):
        start = self.last
        self._add("LOGISTIC", [start], self.shape, None, 1 / 256, -128)
        self._add("MUL", [start, self.last], self.shape, "Mul")

    def mean(self):
        self._add("MEAN", [self.last, [1, 2]], (1, 1, self.shape[2]), "Reducer", keepDims=True)

    def excitation(self):
        start, shape = self.last, self.shape
        self.mean()
        self._add("MUL", [start, self.last], shape, "Mul")

    def finish(self):
        return self.flat.finish(self.last), self.x


def random_network(seed):
    random = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    net = Network(seed, one_of(17, 24, 31), one_of(8, 13, 20), one_of(1, 3, 4))
    net.conv(one_of(8, 12, 16, 21), one_of(2, 3, 5))
    for _ in range(5):
        window = one_of(1, 2, 3, 5), one_of(1, 1, 2, 3), one_of(False, True), one_of(1, 1, 2)
        layer, *given = one_of(
            (net.conv, one_of(5, 8, 16, 36), *window),
            (net.conv, None, *window),
            (net.pool, one_of("MAX_POOL_2D", "AVERAGE_POOL_2D"), one_of(2, 3), one_of(1, 2)),
            (net.residual, one_of(8, 24, 48)),
            (net.silu,),
        )
        layer(*given)
    one_of(net.mean, net.excitation, net.silu)()
    return net.finish()
