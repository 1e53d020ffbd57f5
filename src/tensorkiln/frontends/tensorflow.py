"""TensorFlow and Keras, through tf2onnx."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, TensorProto, helper

from tensorkiln.errors import Error, ModelError, OptionError, optional_module, summary
from tensorkiln.frontends.onnx import from_onnx
from tensorkiln.graph import Graph
from tensorkiln.graph.signature import Dims, Shapes, require_known

_OPSET = 18
_NO_RESULT = ("Placeholder", "Const", "NoOp", "Assert")


def from_tensorflow(
    source: Any,
    input_signature: Sequence[Any] | None = None,
    *,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
) -> Graph:
    """Read a SavedModel, a Keras model, a `tf.function` or a frozen GraphDef into a graph.

    Args:
        source: one of these objects, or its path.
        input_signature: a `tf.TensorSpec` for each argument, where the source has none.
        signature: which of a SavedModel's to take. By default `serving_default` or the only one.
        outputs: a GraphDef's tensors to compute. By default those that no node uses.

    The rest is as for `tensorkiln.compile`.
    """
    if isinstance(source, str | os.PathLike) and Path(source).suffix in (".keras", ".h5"):
        source = load_keras(Path(source))
    exported = export(source, input_signature, signature, outputs)
    return from_onnx(exported, shapes=shapes, dims=dims, constants=constants)


def load_keras(path: Path) -> Any:
    with _explained("Keras cannot load it") as tf:
        return tf.keras.models.load_model(path, compile=False)


def export(
    source: Any,
    specs: Sequence[Any] | None = None,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
) -> ModelProto:
    if isinstance(source, str | os.PathLike):
        with _explained("TensorFlow cannot load it") as tf:
            is_folder = Path(source).is_dir()
            source = (
                tf.saved_model.load(os.fspath(source))
                if is_folder
                else tf.compat.v1.GraphDef.FromString(Path(source).read_bytes())
            )
    with _explained("it has no ONNX form") as tf:
        if isinstance(source, tf.compat.v1.GraphDef):
            if specs is not None or signature is not None:
                raise OptionError("a GraphDef has no signature. Choose tensors with `outputs`.")
            proto = _from_graph_def(source, outputs)
        elif outputs is not None:
            raise OptionError("`outputs` is for a GraphDef. Return what you need instead.")
        else:
            proto = _from_function(*_callable(source, specs, signature, tf), tf)
    for dim in (dim for info in proto.graph.input for dim in info.type.tensor_type.shape.dim):
        if re.fullmatch(r"unk__\d+", dim.dim_param):
            dim.Clear()
    return proto


def _callable(source: Any, specs: Any, signature: str | None, tf: Any) -> tuple[Any, Any]:
    """A function of positional arguments, and their specifications."""
    if signatures := getattr(source, "signatures", None):
        name = signature or (next(iter(signatures)) if len(signatures) == 1 else "serving_default")
        require_known("signature", [name], signatures)
        source = signatures[name]
    elif signature is not None:
        raise OptionError("`signature` is for a SavedModel that has signatures. Leave it out.")
    if isinstance(source, tf.keras.Model):
        declared = getattr(source, "_inputs_struct", None) or getattr(source, "inputs", None)
        if specs is None and declared is not None:
            specs = [
                tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), declared)
            ]
        function = lambda *inputs: source(*inputs, training=False)  # noqa: E731
    elif hasattr(source, "structured_input_signature"):
        if specs is not None:
            raise OptionError("this function has an input_signature. Narrow it with `shapes`.")
        positional, named = source.structured_input_signature
        count, specs = len(positional), [*positional, *named.values()]
        function = lambda *x: source(*x[:count], **dict(zip(named, x[count:])))  # noqa: E731
    else:
        function, specs = source, specs or getattr(source, "input_signature", None)
    if not callable(function) or specs is None:
        raise OptionError("give a model or a function, and its input_signature if it has none.")
    return function, specs


def _from_function(function: Any, specs: Any, tf: Any) -> ModelProto:
    names: list[str] = []

    def with_named_results(*inputs: Any) -> dict[str, Any]:
        results = function(*inputs)
        if not (isinstance(results, Mapping) and all(map(tf.is_tensor, results.values()))):
            flat = tf.nest.flatten(results)
            results = {f"output_{at}" if flat[1:] else "output": x for at, x in enumerate(flat)}
        names[:] = results
        return dict(results)

    traced = tf.function(with_named_results)
    proto: ModelProto = _converter().from_function(traced, specs, **_settings())[0]
    infos = {info.name: info for info in proto.graph.output}
    del proto.graph.output[:]
    proto.graph.output.extend(infos[name] for name in names)
    return proto


def _from_graph_def(graph: Any, outputs: Sequence[str] | None) -> ModelProto:
    used = {name.lstrip("^").partition(":")[0] for node in graph.node for name in node.input}
    inputs = [node.name for node in graph.node if node.op == "Placeholder"]
    outputs = outputs or [x.name for x in graph.node if not (x.name in used or x.op in _NO_RESULT)]
    full = {name: name if ":" in name else f"{name}:0" for name in (*inputs, *outputs)}
    proto: ModelProto = _converter().from_graph_def(
        graph,
        input_names=[full[name] for name in inputs],
        output_names=[full[name] for name in outputs],
        tensors_to_rename={long: name for name, long in full.items() if long != name},
        **_settings(),
    )[0]
    return proto


def _converter() -> Any:
    return optional_module("tf2onnx", "tensorflow").convert


def _settings() -> dict[str, Any]:
    handlers = {"SparseToDense": _sparse_to_dense, "Erfc": _erfc}
    return {"opset": _OPSET, "custom_op_handlers": {name: (x, []) for name, x in handlers.items()}}


def _erfc(graph: Any, node: Any, name: str, _: Any) -> None:
    """Keras spells its GELU with it, and tf2onnx lacks it."""
    one = np.ones((), helper.tensor_dtype_to_np_dtype(graph.get_dtype(node.input[0])))
    operands = graph.make_const(f"{name}/one", one), graph.make_node("Erf", node.input)
    node.type = "Sub"
    node.attr.clear()
    graph.replace_inputs(node, [each.output[0] for each in operands])


def _sparse_to_dense(graph: Any, node: Any, name: str, _: Any) -> None:
    """tf2onnx's own takes only a matrix of indices, and a value for each."""

    def make(operator: str, *inputs: str, **attributes: int) -> str:
        return str(graph.make_node(operator, list(inputs), attributes).output[0])

    indices, shape, values, default = node.input
    any_count = graph.make_const(f"{name}/any_count", np.array([-1], np.int64)).output[0]
    shape, indices = (make("Cast", x, to=TensorProto.INT64) for x in (shape, indices))
    rows = make("Reshape", indices, make("Concat", any_count, make("Shape", shape), axis=0))
    updates = make("Expand", values, make("Shape", rows, end=1))
    node.type = "ScatterND"
    node.attr.clear()
    graph.replace_inputs(node, [make("Expand", default, shape), rows, updates])


@contextmanager
def _explained(problem: str) -> Iterator[Any]:
    tf = optional_module("tensorflow", "tensorflow")
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield tf
    except Error:
        raise
    except Exception as error:
        raise ModelError(
            f"{problem} ({summary(error)}). Check the model, or convert it to TFLite."
        ) from error
    finally:
        logger.setLevel(level)
