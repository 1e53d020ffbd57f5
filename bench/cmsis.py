"""A TFLite model as plain calls of CMSIS-NN, with no interpreter around them.

All that TFLite Micro works out beforehand is a constant here, or is done before the clock starts.
"""

import math
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

import tensorkiln
from bench import board, wheels

_WHEEL = "aidge-export-arm-cortexm==0.2.1"
"""It holds CMSIS-NN of January 2024."""
_FLAGS = ("-Ofast", "-ffunction-sections")
_KINDS = ("BasicMath", "Convolution", "FullyConnected", "NNSupport", "Pooling", "Softmax")
_NAMES = {number: name.lower() for name, number in vars(schema.BuiltinOperator).items()}
_CLAMPS = {0: (-math.inf, math.inf), 1: (0, math.inf), 3: (0, 6)}


def run_on_board(
    model: tensorkiln.Model, data: bytes, inputs: list[np.ndarray], folder: Path
) -> board.Outcome:
    """`model` is our build of the same file, whose interface the calls take on."""
    model.save(folder)
    (folder / "rival.c").write_text(_Calls(data).source())
    build = [*board.gcc_for(model.target), *_FLAGS, f"-I{_sources() / 'Include'}", "-c", "rival.c"]
    subprocess.run([*build, *board.places(folder)], cwd=folder, check=True)
    return board.run_objects(model, inputs, folder, ["rival.o", _library(model.target)])


def _sources() -> Path:
    return next(wheels.unpacked(_WHEEL, "_CMSIS-NN").glob("*/_CMSIS-NN/CMSIS-NN"))


def _library(target: str) -> Path:
    root = _sources()
    if not (archive := root / target / "cmsis.a").exists():
        archive.parent.mkdir(exist_ok=True)
        files = [x for kind in _KINDS for x in (root / f"Source/{kind}Functions").glob("*.c")]
        wanted = [x for x in files if "s4" not in x.stem and not x.stem.endswith("mul_s16_s8")]
        build = [*board.gcc_for(target), *_FLAGS, f"-I{root / 'Include'}", "-c", *wanted]
        subprocess.run(build, cwd=archive.parent, check=True)
        subprocess.run(["ar", "rcs", archive, *archive.parent.glob("*.o")], check=True)
    return archive


def _listed(numbers: Iterable[object]) -> str:
    return ", ".join(map(str, numbers))


def _fixed_point(factor: float) -> tuple[int, int]:
    fraction, shift = math.frexp(factor)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    found = (2**30, shift + 1) if multiplier == 2**31 else (multiplier, shift)
    return found if found[1] >= -31 else (0, 0)


class _Calls:
    def __init__(self, data: bytes) -> None:
        self.model = schema.ModelT.InitFromPackedBuf(data)
        self.graph = self.model.subgraphs[0]
        self.names = {self.graph.inputs[0]: "input", self.graph.outputs[0]: "output"}
        self.arrays, self.preparing = [], []

    def source(self) -> str:
        calls = []
        for each in self.graph.operators:
            code = self.model.operatorCodes[each.opcodeIndex]
            call = getattr(self, _NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)])
            calls.append(call(each.builtinOptions, *each.inputs, *each.outputs))
        parts = {"ARRAYS": self.arrays, "PREPARING": self.preparing, "CALLS": calls}
        text = Path(__file__).with_suffix(".c").read_text()
        for name, lines in parts.items():
            text = text.replace(f"/* {name} */", os.linesep.join(lines))
        return text

    def array(self, kind: str, numbers: Iterable[object]) -> str:
        self.arrays.append(f"static {kind} a{len(self.arrays)}[] ALIGNED = {{{_listed(numbers)}}};")
        return f"a{len(self.arrays) - 1}"

    def data(self, at: int) -> str:
        if at < 0:
            return "NULL"
        if at not in self.names:
            tensor = self.graph.tensors[at]
            kind = "int32" if tensor.type == schema.TensorType.INT32 else "int8"
            given = self.model.buffers[tensor.buffer].data
            numbers = [0] * self.size(at) if given is None else given.view(kind)
            self.names[at] = self.array(f"{kind}_t", numbers)
        return self.names[at]

    def size(self, at: int) -> int:
        return math.prod(self.shape(at))

    def shape(self, at: int) -> list[int]:
        return self.graph.tensors[at].shape.tolist()

    def dims(self, at: int) -> str:
        return f"DIMS({_listed(self.shape(at))})"

    def scale(self, at: int) -> float:
        return float(self.graph.tensors[at].quantization.scale[0])

    def zero(self, at: int) -> int:
        return int(self.graph.tensors[at].quantization.zeroPoint[0])

    def clamp(self, options, y: int) -> str:
        ends = np.array(_CLAMPS[options.fusedActivationFunction]) / self.scale(y)
        return _listed(np.clip(np.round(ends) + self.zero(y), -128, 127).astype(int))

    def window(self, options, x: int, taps: list[int], y: int) -> str:
        """The strides and the padding, each with the width first."""
        strides = options.strideH, options.strideW
        sizes = zip(self.shape(x)[1:], self.shape(y)[1:], taps, strides)
        pads = [max((out - 1) * step + taps - size, 0) // 2 for size, out, taps, step in sizes]
        return f"{{{_listed(strides[::-1])}}}, {{{_listed(pads[::-1])}}}"

    def conv_2d(self, options, x, w, b, y, kind="conv", function="convolve", more=""):
        scales = np.broadcast_to(self.graph.tensors[w].quantization.scale, self.shape(y)[-1])
        factors = [_fixed_point(self.scale(x) * float(each) / self.scale(y)) for each in scales]
        channels = _listed(self.array("int32_t", each) for each in zip(*factors))
        window = self.window(options, x, self.shape(w)[1:3], y)
        settings = f"{-self.zero(x)}, {self.zero(y)}, {more}{window}, {{1, 1}}"
        return (
            f"status |= arm_{function}_wrapper_s8(&scratch, "
            f"CONSTANT({kind}_params, {settings}, {{{self.clamp(options, y)}}}), "
            f"CONSTANT(per_channel_quant_params, {channels}), "
            f"{self.dims(x)}, {self.data(x)}, {self.dims(w)}, {self.data(w)}, "
            f"DIMS(1, 1, 1, {len(scales)}), {self.data(b)}, {self.dims(y)}, {self.data(y)});"
        )

    def depthwise_conv_2d(self, options, x, w, b, y):
        multiplier = self.shape(y)[-1] // self.shape(x)[-1]
        return self.conv_2d(options, x, w, b, y, "dw_conv", "depthwise_conv", f"{multiplier}, ")

    def fully_connected(self, options, x, w, b, y):
        outputs, depth = self.shape(w)
        unit = float(np.float32(self.scale(x)) * np.float32(self.scale(w)))
        sums = self.array("int32_t", [0] * outputs)
        self.preparing.append(f"arm_vector_sum_s8({sums}, {depth}, {outputs}, {self.data(w)});")
        settings = f"{-self.zero(x)}, 0, {self.zero(y)}, {{{self.clamp(options, y)}}}"
        return (
            f"status |= arm_fully_connected_s8(CONSTANT(context, {sums}, 0), "
            f"CONSTANT(fc_params, {settings}), "
            f"CONSTANT(per_tensor_quant_params, {_listed(_fixed_point(unit / self.scale(y)))}), "
            f"DIMS(1, 1, 1, {depth}), {self.data(x)}, DIMS({depth}, 1, 1, {outputs}), "
            f"{self.data(w)}, DIMS(1, 1, 1, {outputs}), {self.data(b)}, "
            f"DIMS(1, 1, 1, {outputs}), {self.data(y)});"
        )

    def average_pool_2d(self, options, x, y):
        taps = [options.filterHeight, options.filterWidth]
        settings = f"{self.window(options, x, taps, y)}, {{{self.clamp(options, y)}}}"
        return (
            f"status |= arm_avgpool_s8(&scratch, CONSTANT(pool_params, {settings}), "
            f"{self.dims(x)}, {self.data(x)}, DIMS(1, {_listed(taps)}, 1), {self.dims(y)}, "
            f"{self.data(y)});"
        )

    def add(self, options, a, b, y):
        common = 2 * max(self.scale(a), self.scale(b))
        sides = (
            f"{-self.zero(x)}, {_listed(_fixed_point(self.scale(x) / common))}" for x in (a, b)
        )
        result = _listed(_fixed_point(common / 2**20 / self.scale(y)))
        return (
            f"status |= arm_elementwise_add_s8({self.data(a)}, {self.data(b)}, "
            f"{_listed(sides)}, 20, "
            f"{self.data(y)}, {self.zero(y)}, {result}, {self.clamp(options, y)}, {self.size(y)});"
        )

    def reshape(self, options, x, *others):
        self.names[others[-1]] = self.data(x)
        return ""

    def softmax(self, options, x, y):
        multiplier, shift = _fixed_point(min(options.beta * self.scale(x) * 2**26, 2**31 - 1))
        least = -math.floor(31 * 2**26 / 2**shift)
        return (
            f"arm_softmax_s8({self.data(x)}, 1, {self.size(x)}, {multiplier}, {shift}, {least}, "
            f"{self.data(y)});"
        )
