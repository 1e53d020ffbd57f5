"""Whole regions as engines of NVIDIA's TensorRT. An engine is stored among the weights."""

from dataclasses import dataclass, replace
from importlib import import_module
from importlib.resources import files
from typing import Any

import numpy as np

from tensorkiln import ops
from tensorkiln.errors import MissingPackage, ToolchainError, summary
from tensorkiln.graph import Graph, Node
from tensorkiln.offload.backend import Backend
from tensorkiln.offload.onnx_writer import as_onnx, can_write

_DESTROY = "extern void tk_end_engine(void *);\ntk_end_engine(handle);"


@dataclass(frozen=True)
class TensorRt(Backend):
    package: str = "tensorrt"
    """The Python package that builds engines."""
    library: str = "nvinfer"
    """The library of the same release, which runs them."""
    precision: str = "float32"

    name, uses_gpu = "tensorrt", True

    def with_precision(self, precision: str) -> "TensorRt":
        return replace(self, precision=precision)

    def claims(self, node: Node) -> bool:
        return can_write(node)

    def compile(self, region: Graph) -> ops.CCode:
        engine = np.frombuffer(self.engine(as_onnx(region).SerializeToString()), np.uint8)
        sides = ("x", region.inputs), ("y", region.outputs)
        names = [f"{letter}_{at}" for letter, side in sides for at, _ in enumerate(side)]
        create = [
            "extern void *tk_start_engine(const void *, size_t);",
            f"if (!(handle = tk_start_engine(TK_ON_THE_HOST(w_0), {engine.size}))) return 1;",
        ]
        body = [
            "extern int tk_run_engine(void *, const char *const *, const void *const *, void *);",
            f"const char *const names[] = {{{', '.join(map(_quoted, names))}, NULL}};",
            f"const void *const tensors[] = {{{', '.join(names)}}};",
            "if (tk_run_engine(handle, names, tensors, stream)) return 1;",
        ]
        return ops.CCode(
            "\n".join(body),
            weights=[engine],
            libraries=[self.library],
            handle=ops.Handle("\n".join(create), _DESTROY),
            cpp=(files(__package__) / "tensorrt.cpp").read_text(),
        )

    def engine(self, model: bytes) -> bytes:
        trt = self._package()
        try:
            builder = trt.Builder(logger := trt.Logger(trt.Logger.ERROR))
            network, config = builder.create_network(), builder.create_builder_config()
            parser = trt.OnnxParser(network, logger)
            if not parser.parse(model):
                raise ValueError(parser.get_error(0).desc())
            if self.precision == "float32":
                config.clear_flag(trt.BuilderFlag.TF32)
            if not (built := builder.build_serialized_network(network, config)):
                raise ValueError("its messages are above")
        except (ValueError, TypeError, RuntimeError) as error:
            raise ToolchainError(
                f"TensorRT built no engine ({summary(error)}). Compile without this back end."
            ) from error
        return bytes(built)

    def _package(self) -> Any:
        try:
            return import_module(self.package)
        except ImportError as error:
            raise MissingPackage(
                f"this needs {self.package}, which cannot be imported ({error}). "
                "Install TensorRT 10 or later, with its Python package and its headers."
            ) from error


def _quoted(name: str) -> str:
    return f'"{name}"'
