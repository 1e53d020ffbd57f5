"""Seeded random convolutional networks. ONNX Runtime, with its optimiser off, is their oracle."""

import numpy as np

from tests.support import Net

CHANNELS = (1, 2, 3, 4, 8, 15, 16, 17, 24, 32, 48, 65)


class RandomCnn:
    def __init__(self, seed, steps=9, symbolic=False):
        self.random, self.net, self.shapes = np.random.default_rng(seed), Net(19), {}
        self.rank = self.pick([1, 2, 2, 2, 3])
        longest = {1: 90, 2: 22, 3: 8}[self.rank]
        space = self.random.integers(1, longest, self.rank).tolist()
        shape = [self.pick([1, 1, 2, 3]), self.pick(CHANNELS), *space]
        declared = ["n", shape[1], *(self.pick([n, f"s{at}"]) for at, n in enumerate(space))]
        name = self.net.input(self.numbers(*shape), shape=declared if symbolic else None)
        self.shapes[name] = shape
        moves = [getattr(self, name) for name in dir(self) if name.startswith("_move_")]
        for _ in range(steps):
            names = list(self.shapes)
            name = names[-1] if self.random.random() < 0.8 else self.pick(names)
            self.pick([*moves, self._move_conv, self._move_conv])(name, self.shapes[name])
        used = {name for node in self.net.nodes for name in node.input}
        inner = [x for x in self.shapes if x not in used or self.random.random() < 0.05]
        self.outputs = inner or [name]

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def numbers(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def add(self, name, shape):
        if np.prod(shape) <= 200_000:
            self.shapes[name] = list(shape)
        return name

    def windows(self, space, plain=False):
        """Attributes, and the sizes of the result."""
        taps, strides, dilations, before, after, sizes = zip(*(self._axis(n, plain) for n in space))
        attributes = {"kernel_shape": taps, "strides": strides, "dilations": dilations}
        return attributes | {"pads": before + after}, sizes

    def _axis(self, size, plain):
        while True:
            taps = self.pick([1, 1, 2, 3, 3, 3, 5, 9])
            stride, dilation = (1, 1) if plain else (self.pick([1, 1, 2, 3]), self.pick([1, 1, 2]))
            before, after = (self.pick([0, taps // 2, taps - 1]) for _ in range(2))
            if (room := size + before + after - (taps - 1) * dilation - 1) >= 0:
                return taps, stride, dilation, before, after, room // stride + 1

    def conv(self, name, inputs, outputs, group=1, **attributes):
        taps = attributes.get("kernel_shape", [1] * self.rank)
        scale = (np.prod(taps) * inputs / group) ** -0.5
        weight = self.numbers(outputs, inputs // group, *taps, scale=scale)
        bias = self.numbers(outputs) if self.random.random() < 0.8 else None
        return self.net.Conv(name, weight, bias, group=group, **attributes)

    def _move_conv(self, name, shape):
        attributes, sizes = self.windows(shape[2:], plain=self.random.random() < 0.5)
        group = self.pick([1, 1, self.pick([n for n in range(1, 66) if shape[1] % n == 0])])
        outputs = group * self.pick(CHANNELS if group < 3 else [1, 2, 5])
        self.add(
            self.conv(name, shape[1], outputs, group, **attributes), [shape[0], outputs, *sizes]
        )

    def _move_inverted_block(self, name, shape):
        (attributes, sizes), wide = self.windows(shape[2:]), self.pick([17, 48, 96, 400])
        expanded = self.net.Clip(self.conv(name, shape[1], wide), 0.0, 6.0)
        self.add(self.conv(expanded, wide, wide, wide, **attributes), [shape[0], wide, *sizes])

    def _move_conv_transpose(self, name, shape):
        group = self.pick([1, 1, shape[1]])
        outputs, taps = self.pick(CHANNELS[:9] if group == 1 else [1, 2]), self.pick([1, 2, 3, 4])
        stride, cut = self.pick([1, 2, 3]), self.pick([0, (taps - 1) // 2])
        weight = self.numbers(
            shape[1], outputs, *[taps] * self.rank, scale=(group / shape[1]) ** 0.5
        )
        result = self.net.ConvTranspose(
            name,
            weight,
            self.numbers(group * outputs),
            group=group,
            strides=[stride] * self.rank,
            pads=[cut] * 2 * self.rank,
        )
        sizes = [(size - 1) * stride + taps - 2 * cut for size in shape[2:]]
        self.add(result, [shape[0], group * outputs, *sizes])

    def _move_pool(self, name, shape):
        attributes, sizes = self.windows(shape[2:])
        if any(step > 1 for step in attributes["dilations"]):
            attributes, sizes = self.windows(shape[2:], plain=True)
        if operator := self.pick(["AveragePool", None]):
            attributes["count_include_pad"] = self.pick([0, 1])
        self.add(self.net.node(operator or "MaxPool", name, **attributes), [*shape[:2], *sizes])

    def _move_batch_norm(self, name, shape):
        scale, bias, mean = (self.numbers(shape[1]) for _ in range(3))
        scale = np.abs(scale) if self.random.random() < 0.5 else scale
        self.add(self.net.BatchNormalization(name, scale, bias, mean, mean**2 + 0.5), shape)

    def _move_activation(self, name, shape):
        self.add(self.net.node(self.pick(["Relu", "Relu", "HardSwish", "LeakyRelu"]), name), shape)

    def _move_constant(self, name, shape):
        axis = self.pick([1, 1, None, len(shape) - 1, 2])
        sizes = [size if at == axis else 1 for at, size in enumerate(shape)]
        factors = self.numbers(*sizes[1:])
        operator = self.pick(["Mul", "Mul", "Add", "Sub", "Div"])
        self.add(self.net.node(operator, name, factors + np.sign(factors) / 2), shape)

    def _move_residual(self, name, shape):
        other = self.pick([x for x, size in self.shapes.items() if size == shape])
        self.add(self.net.Add(self.conv(name, shape[1], shape[1]), other), shape)

    def _move_branches(self, name, shape):
        widths = [self.pick(CHANNELS) for _ in range(self.random.integers(1, 4))]
        parts = [self.net.Relu(self.conv(name, shape[1], width)) for width in widths]
        if self.random.random() < 0.5:
            parts.insert(self.random.integers(len(parts) + 1), name)
            widths.append(shape[1])
        self.add(self.net.Concat(*parts, axis=1), [shape[0], sum(widths), *shape[2:]])

    def _move_concat_elsewhere(self, name, shape):
        axis = self.pick([0, *range(2, len(shape))])
        joined = self.net.Concat(self.conv(name, shape[1], shape[1]), name, axis=axis)
        self.add(joined, [size * (1 + (at == axis)) for at, size in enumerate(shape)])

    def _move_excitation(self, name, shape):
        pooled = self.net.node(self.pick(["GlobalAveragePool", "GlobalMaxPool"]), name)
        self.add(self.net.Mul(name, self.net.Sigmoid(self.conv(pooled, shape[1], shape[1]))), shape)

    def _move_pad(self, name, shape):
        pads = [[0, 0, *self.random.integers(0, 3, self.rank).tolist()] for _ in range(2)]
        padded = self.net.Pad(name, pads[0] + pads[1], self.pick([0.0, 0.0, 1.5]))
        self.add(padded, [size + a + b for size, a, b in zip(shape, *pads)])

    def _move_upsample(self, name, shape):
        mode = self.pick(["nearest", "linear"])
        scales = np.float32([1, 1, *[2] * self.rank])
        self.add(
            self.net.Resize(name, None, scales, mode=mode), (shape * scales).astype(int).tolist()
        )

    def _move_shuffle(self, name, shape):
        if shape[1] % 2 == 0:
            halves = self.net.Reshape(name, [0, 2, shape[1] // 2, -1])
            mixed = self.net.Transpose(halves, perm=[0, 2, 1, 3])
            self.add(self.net.Reshape(mixed, self.net.Shape(name)), shape)

    def _move_slice(self, name, shape):
        axis = int(self.random.integers(1, len(shape)))
        start = int(self.random.integers(shape[axis]))
        sizes = [size - start * (at == axis) for at, size in enumerate(shape)]
        self.add(self.net.Slice(name, [start], [10**9], [axis]), sizes)

    def _move_norm(self, name, shape):
        if self.random.random() < 0.5:
            self.add(self.net.Softmax(name, axis=self.pick([1, -1])), shape)
        else:
            numbers = self.numbers(shape[1]), self.numbers(shape[1])
            self.add(self.net.InstanceNormalization(name, *numbers, epsilon=0.5), shape)
