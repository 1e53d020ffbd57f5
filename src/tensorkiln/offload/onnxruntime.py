"""ONNX Runtime for the operators that we lack, and for no others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from onnx import ModelProto, helper

from tensorkiln import ops
from tensorkiln.base import dtypes, narrow
from tensorkiln.base.dtypes import Array
from tensorkiln.base.rival import onnx_runtime
from tensorkiln.errors import Error, InputError, UnsupportedError, summary
from tensorkiln.graph import Graph, Node, TensorType, interpret
from tensorkiln.offload.backend import Backend


class OnnxRuntime(Backend):
    name = "onnxruntime"

    def adopt(self, model: ModelProto) -> ops.Foreign:
        """The results' types are those of a trial on ones."""
        runtime, (node,) = onnx_runtime(), model.graph.node
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        tensors = {info.name: info.type.tensor_type for info in model.graph.input}
        ones = {
            name: np.ones(
                [x.dim_value for x in each.shape.dim],
                helper.tensor_dtype_to_np_dtype(each.elem_type),
            )
            for name, each in tensors.items()
        }
        with _explained(UnsupportedError, "ONNX Runtime cannot run it either"):
            session = runtime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
            trial = session.run(None, ones)
        if not all(getattr(x, "dtype", None) in [*dtypes.SUPPORTED, narrow.FLOAT16] for x in trial):
            raise UnsupportedError("only tensors of numbers can come from ONNX Runtime.")

        def run(*operands: Array) -> list[Array]:
            with _explained(InputError, "ONNX Runtime refused the data"):
                results: list[Array] = session.run(None, dict(zip(tensors, operands)))
            if [x.shape for x in results] != [x.shape for x in trial]:
                raise InputError("data decides the shape of a result, so it cannot be offloaded.")
            return results

        name = f"{node.domain}.{node.op_type}".lstrip(".")
        return ops.Foreign(name, tuple(TensorType(x.dtype, x.shape) for x in trial), run)

    def claims(self, node: Node) -> bool:
        return isinstance(node.op, ops.Foreign)

    def compile(self, region: Graph) -> Callable[..., Sequence[Array]]:
        return lambda *inputs: interpret(region, inputs)


@contextmanager
def _explained(kind: type[Error], problem: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise kind(f"{problem} ({summary(error)}).") from error
