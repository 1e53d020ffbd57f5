"""ONNX's backend interface, for its conformance tests and for programs written against it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from tensorkiln.api import compile
from tensorkiln.errors import InputError, OptionError
from tensorkiln.frontends.causes import Undecided
from tensorkiln.frontends.onnx.interface import NeedsRank
from tensorkiln.runtime import Model


class Prepared(BackendRep):
    """Compiles at once if it can. Where an input decides a rank or an axis, it waits for that."""

    def __init__(self, proto: ModelProto, options: Mapping[str, Any]) -> None:
        stored = {tensor.name for tensor in proto.graph.initializer}
        known = stored | set(options.get("constants") or ())
        self._names = [info.name for info in proto.graph.input if info.name not in known]
        self._proto, self._options = proto, options
        self._models: dict[object, Model] = {}
        self.fixed: list[str] = []
        """The inputs for each value of which there is a build of its own."""
        self.ranked: list[str] = []
        """Likewise for each rank, since the file gives none."""
        self._model({})

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            given = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(given) > len(self._names):
                raise InputError(f"{len(given)} inputs were given. The model takes {self._names}.")
            inputs = dict(zip(self._names, given))
        if (model := self._model(inputs)) is None:
            raise InputError(f"an input is missing. The model takes {self._names}.")
        results = model.run({name: x for name, x in inputs.items() if name not in self.fixed})
        names = [info.name for info in self._proto.graph.output]
        return namedtupledict("Outputs", names)(*(results[name] for name in names))

    def _model(self, inputs: Mapping[str, Any]) -> Model | None:
        while inputs.keys() >= {*self.fixed, *self.ranked}:
            constants = {name: np.asarray(inputs[name]) for name in self.fixed}
            shapes = {name: _open_shape(name, inputs[name]) for name in self.ranked}
            key = repr(shapes), *((name, x.shape, x.tobytes()) for name, x in constants.items())
            try:
                if key not in self._models:
                    found: dict[str, dict[str, Any]] = {"shapes": shapes, "constants": constants}
                    merged = {a: {**b, **(self._options.get(a) or {})} for a, b in found.items()}
                    self._models[key] = compile(self._proto, **{**self._options, **merged})
                return self._models[key]
            except NeedsRank as needs:
                self.ranked.append(needs.name)
            except Undecided as error:
                needed = error.roots.inputs
                if error.roots.varies or not needed or not needed <= set(self._names):
                    raise
                self.fixed += sorted(needed)
        return None


def _open_shape(name: str, data: Any) -> list[str]:
    rank = max(map(np.ndim, data), default=0) if isinstance(data, list) else np.ndim(data)
    return [f"{name}_{axis}" for axis in range(rank)]


class Tensorkiln(Backend):
    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **options: Any) -> Prepared:
        """The options are those of `tensorkiln.compile`."""
        if not cls.supports_device(device):
            raise OptionError(f"there is no device {device!r}. Use CPU.")
        return Prepared(model, options)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs)))
        given = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        wanted = list(map(helper.make_empty_tensor_value_info, filter(None, node.output)))
        opset = helper.make_opsetid("", options.pop("opset_version", defs.onnx_opset_version()))
        model = helper.make_model(
            helper.make_graph([node], "node", given, wanted), opset_imports=[opset]
        )
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible = Tensorkiln.is_compatible
prepare = Tensorkiln.prepare
run_model = Tensorkiln.run_model
run_node = Tensorkiln.run_node
supports_device = Tensorkiln.supports_device
