"""Seeded random ONNX graphs that mix everything that fusion can merge, with values from NumPy."""

import math

import numpy as np

from tests.support import Net

SIZES = (1, 2, 3, 4, 5, 8, 9, 16, 17, 24, 33)


class RandomGraph:
    def __init__(self, seed, steps=14):
        self.random = np.random.default_rng(seed)
        self.net, self.values = Net(), {}
        self.fresh([self.pick(SIZES) for _ in range(self.random.integers(1, 5))][:3])
        moves = [getattr(self, name) for name in dir(self) if name.startswith("_move_")]
        for _ in range(steps):
            names = list(self.values)
            name = self.pick(names[-2:] if self.random.random() < 0.8 else names)
            self.pick(moves)(name, self.values[name])
        used = {name for node in self.net.nodes for name in node.input}
        self.outputs = [x for x in self.values if x not in used or self.random.random() < 0.08]
        self.expected = [self.values[name] for name in self.outputs]

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def fresh(self, shape, constant=False):
        data = self.random.standard_normal(shape).astype(np.float32)
        name = self.net.constant(data) if constant else self.net.input(data)
        if not constant:
            self.values[name] = data.astype(np.float64)
        return name, data.astype(np.float64)

    def partner(self, shape):
        """An existing value of this shape, or a new one."""
        fitting = [item for item in self.values.items() if item[1].shape == tuple(shape)]
        if fitting and self.random.random() < 0.6:
            return self.pick(fitting)
        return self.fresh(shape, constant=self.random.random() < 0.4)

    def add(self, name, value):
        if value.size <= 40_000:
            self.values[name] = np.asarray(value)
        return name

    def axis(self, x):
        return x.ndim - 1 if self.random.random() < 0.5 else int(self.random.integers(x.ndim))

    def _move_unary(self, name, x):
        operator, function = self.pick(
            [("Tanh", np.tanh), ("Neg", np.negative), ("Abs", np.abs), ("Sin", np.sin)]
        )
        self.add(self.net.node(operator, name), function(x))

    def _move_binary(self, name, x):
        other, y = self.partner([size if self.random.random() < 0.7 else 1 for size in x.shape])
        operator, function = self.pick([("Add", np.add), ("Sub", np.subtract), ("Max", np.maximum)])
        self.add(self.net.node(operator, other, name), function(y, x))

    def _move_residual(self, name, x):
        other, y = self.partner(x.shape)
        self.add(self.net.Add(name, other), x + y)

    def _move_where(self, name, x):
        shape = [size if self.random.random() < 0.7 else 1 for size in x.shape]
        mask = self.random.integers(2, size=shape).astype(self.pick([bool, np.int64]))
        other, y = self.partner(x.shape)
        condition = self.net.Cast(self.net.input(mask), to=9)
        self.add(self.net.Where(condition, name, other), np.where(mask, x, y))

    def _move_through_doubles(self, name, x):
        wide = self.net.Cast(name, to=11)
        self.add(self.net.Cast(self.net.Sub(wide, self.net.Neg(wide)), to=1), 2 * x)

    def _move_reshape(self, name, x):
        shape, left = [], x.size
        for _ in range(self.random.integers(0, 4)):
            shape.append(self.pick([n for n in range(1, min(left, 64) + 1) if left % n == 0]))
            left //= shape[-1]
        self.add(self.net.Reshape(name, [*shape, left]), x.reshape(*shape, left))

    def _move_transpose(self, name, x):
        order = self.random.permutation(x.ndim).tolist()
        self.add(self.net.Transpose(name, perm=order), x.transpose(order))

    def _move_slice(self, name, x):
        axis, step = self.axis(x), self.pick([1, 1, 2, -1])
        start = int(self.random.integers(x.shape[axis]))
        kept = np.arange(x.shape[axis])[start::step]
        self.add(self.net.Slice(name, [start], [step * 10**6], [axis], [step]), x.take(kept, axis))

    def _move_concat(self, name, x):
        axis, shape = self.axis(x), list(x.shape)
        shape[axis] = self.pick([shape[axis], 8, 3])
        other, y = self.partner(shape)
        self.add(self.net.Concat(other, name, axis=axis), np.concatenate([y, x], axis))

    def _move_gather(self, name, x):
        axis = self.axis(x)
        indices = self.random.integers(-x.shape[axis], x.shape[axis], self.pick([1, 3, 9]))
        given = self.net.input(indices) if self.random.random() < 0.7 else indices
        self.add(self.net.Gather(name, given, axis=axis), x.take(indices, axis))

    def _move_reduce(self, name, x):
        axes = sorted({self.axis(x), self.axis(x)})
        operator, function = self.pick([("ReduceMean", np.mean), ("ReduceMax", np.max)])
        reduced = function(x, tuple(axes), keepdims=True)
        name_of_reduced = self.add(self.net.node(operator, name, axes), reduced)
        if self.random.random() < 0.7:
            self.add(self.net.Sub(name, name_of_reduced), x - reduced)

    def _move_cumulate(self, name, x):
        axis = self.axis(x)
        sums = self.net.CumSum(name, np.int64(axis))
        self.add(self.net.Mul(sums, 1 / x.shape[axis]), x.cumsum(axis) / x.shape[axis])

    def _move_softmax(self, name, x):
        axis = self.axis(x)
        self.add(self.net.Softmax(name, axis=axis), softmax(x, axis))

    def _move_norm(self, name, x):
        axis = self.axis(x)
        axes, (scale, gain) = tuple(range(axis, x.ndim)), self.fresh(x.shape[axis:], constant=True)
        result = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.5)
        self.add(self.net.LayerNormalization(name, scale, axis=axis, epsilon=0.5), result * gain)

    def _move_dense(self, name, x):
        self._product(name, x, (x.shape[-1], self.pick(SIZES)))

    def _move_batch_matmul(self, name, x):
        self._product(name, x, (*x.shape[:-2], x.shape[-1], self.pick(SIZES)))

    def _move_attention(self, name, x):
        if x.ndim < 3:
            return
        length = self.pick(SIZES)
        key, k = self.partner((*x.shape[:-2], x.shape[-1], length))
        value, v = self.partner((*x.shape[:-2], length, self.pick(SIZES)))
        bias, b = self.partner((length,))
        scores = self.net.Add(self.net.Mul(self.net.MatMul(name, key), 1 / x.shape[-1]), bias)
        self.add(
            self.net.MatMul(self.net.Softmax(scores), value),
            softmax(x @ k / x.shape[-1] + b, -1) @ v,
        )

    def _product(self, name, x, shape):
        if math.prod(shape) <= 40_000:
            (other, y), scale = self.partner(shape), x.shape[-1] ** -0.5
            self.add(self.net.Mul(self.net.MatMul(name, other), scale), x @ y * scale)


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)
