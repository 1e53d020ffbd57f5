"""LiteRT and TFLite Micro as oracles and rivals, and the public models that are run on them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType

MLPERF_TINY = (
    "kws_ref_model",
    "pretrainedResnet_quant",
    "vww_96_int8",
    "ad01_int8",
    "str_ww_ref_model",
)

_ARENA = 1 << 26


def folder() -> Path:
    """It holds the .tflite files of MLPerf Tiny and of TFLite Micro's examples."""
    default = Path(__file__).parents[2] / "shared" / "tflite"
    return Path(os.environ.get("TENSORKILN_TFLITE_MODELS", default))


class LiteRt:
    """Calls take and give arrays in the model's order, and keep the state between them."""

    def __init__(self, model: bytes, reference: bool = True, threads: int = 1) -> None:
        kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
        self.inner = Interpreter(
            model_content=model, experimental_op_resolver_type=kernels, num_threads=threads
        )
        self.inner.allocate_tensors()
        self._inputs = [each["index"] for each in self.inner.get_input_details()]
        self._outputs = [each["index"] for each in self.inner.get_output_details()]

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        for at, array in zip(self._inputs, inputs):
            self.inner.set_tensor(at, array)
        self.inner.invoke()
        return [self.inner.get_tensor(at) for at in self._outputs]


class Micro:
    def __init__(self, model: bytes) -> None:
        from tflite_micro import runtime

        self._count = tflite.Model.GetRootAs(model).Subgraphs(0).OutputsLength()
        self._inner = runtime.Interpreter.from_bytes(model, arena_size=_ARENA)

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        for at, array in enumerate(inputs):
            self._inner.set_input(array, at)
        self._inner.invoke()
        return [self._inner.get_output(at).copy() for at in range(self._count)]


def micro_arena_bytes(path: Path) -> int | None:
    """`None` if TFLite Micro cannot run the file. It prints the figure from C, and may abort."""
    program = (
        "import sys; from tflite_micro import runtime; "
        f"it = runtime.Interpreter.from_file(sys.argv[1], arena_size={_ARENA}); "
        "it.invoke(); it.print_allocations()"
    )
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    found = re.search(r"allocation total (\d+)", done.stdout + done.stderr)
    return int(found[1]) if found else None


ORACLES = {"litert": LiteRt, "tflite-micro": Micro}


def random_inputs(model, seed: int = 0) -> list[np.ndarray]:
    """Noise of varied contrast and colour, which moves a classifier more than plain noise does."""
    random, arrays = np.random.default_rng(seed), []
    for info in model.inputs:
        noise = random.standard_normal(info.shape) * random.uniform(0.2, 1.5) + random.normal(
            0, 0.5, info.shape[-1:]
        )
        scaled = np.clip(noise * 60, -128, 127) + 128 * (info.dtype == np.uint8)
        arrays.append((noise if info.dtype.kind == "f" else scaled).astype(info.dtype))
    return arrays
