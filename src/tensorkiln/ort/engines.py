"""What runs a session's model: our compiled code, or the real package if we refuse the model."""

import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.api import compile
from tensorkiln.base import gpu
from tensorkiln.base.rival import onnx_runtime
from tensorkiln.errors import OptionError, RunError, UnsupportedError
from tensorkiln.ort.environment import CPU, CUDA, SETTINGS
from tensorkiln.ort.options import IN_MEMORY, SessionOptions
from tensorkiln.ort.values import on_the_host, spelt, unwrapped
from tensorkiln.runtime.loading import is_saved_model
from tensorkiln.runtime.manifest import TensorInfo
from tensorkiln.runtime.model import Model, load, made_ready

Providers = dict[str, dict[str, str]]
"""Each with its options, the preferred one first."""
FLUSH_DENORMALS = "session.set_denormal_as_zero"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]


class Compiled:
    def __init__(
        self, source: Any, options: SessionOptions, gpu_number: int | None, given: dict[str, Any]
    ) -> None:
        """`given` has options of `tensorkiln.compile`."""
        self._source, self._gpu_number = source, gpu_number
        self._keywords = _keywords(source, options, given)
        if _is_saved(source):
            self.model = _loaded(source, self._keywords)
        else:
            self._keywords = {"target": "native" if gpu_number is None else "cuda"} | self._keywords
            self.model = self._compiled({})
        self.metadata, ports = self.model.metadata, self.model.metadata.ports
        self.inputs, self.outputs = (
            [self._argument(info) for info in side]
            for side in (self.model.inputs, self.model.outputs)
        )
        declared = ((name, *ports.declared[name]) for name in ports.overridable)
        self.initializers = [
            NodeArg(name, kind, list(shape or ())) for name, kind, shape in declared
        ]
        on_gpu = (
            {CUDA: {"device_id": str(gpu_number or 0)}} if self.model.target[:4] == "cuda" else {}
        )
        self.providers: Providers = on_gpu | {CPU: {}}
        self._overridable = set(ports.overridable) - {info.name for info in self.model.inputs}
        self._variants: dict[str, Model] = {}

    def run(
        self, feeds: Mapping[str, Any], out: Mapping[str, Any] | None, run_options: Any
    ) -> dict[str, Any]:
        model, shapes = self.model, {}
        if self._overridable and (fed := self._overridable.intersection(feeds)):
            model = self._variant(
                shapes := {x: np.shape(on_the_host(feeds[x])) for x in sorted(fed)}
            )
        should_stop = run_options and (lambda: run_options.terminate)
        try:
            return model.run(feeds, out, should_stop=should_stop)
        except RunError:
            if _is_saved(self._source) or not (parted := self._parted(feeds)):
                raise
        return self._variant(shapes | parted).run(feeds, out, should_stop=should_stop)

    def _parted(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """ONNX Runtime lets sizes of one name differ. If these do, shapes that name them apart."""
        infos = [x for x in self.model.inputs if x.name in feeds and not (x.is_sequence or x.keys)]
        sizes: defaultdict[int | str, set[int]] = defaultdict(set)
        for info in infos:
            for name, size in zip(info.shape, np.shape(unwrapped(feeds[info.name]))):
                sizes[name].add(size)
        return {
            info.name: [
                f"{info.name}_{at}" if len(sizes[x]) > 1 else x for at, x in enumerate(info.shape)
            ]
            for info in infos
            if any(len(sizes[x]) > 1 for x in info.shape)
        }

    def _variant(self, shapes: Mapping[str, Any]) -> Model:
        """The usual build stays, with all that it knows."""
        if _is_saved(self._source):
            raise OptionError(
                f"{min(shapes)!r} is a constant in a saved model. Open the ONNX file."
            )
        if (key := repr(shapes)) not in self._variants:
            self._variants[key] = self._compiled(shapes)
        return self._variants[key]

    def _compiled(self, shapes: Mapping[str, Any]) -> Model:
        keywords = dict(self._keywords)
        keywords["shapes"] = {**(keywords.get("shapes") or {}), **shapes} or None
        with nullcontext() if self._gpu_number is None else gpu.using(self._gpu_number):
            return made_ready(compile(self._source, **keywords))

    def _argument(self, info: TensorInfo) -> NodeArg:
        """As the file declares it, but with each size that we know."""
        kind, declared = self.metadata.ports.declared.get(info.name, ("", None))
        if not kind:
            kind = f"tensor({spelt(info.dtype)})"
            kind = f"seq({kind})" if info.is_sequence else kind
            kind = f"optional({kind})" if info.is_optional else kind
        if info.is_sequence or info.keys:
            return NodeArg(info.name, kind, [])
        if declared is None or len(declared) != len(info.shape):
            return NodeArg(info.name, kind, list(info.shape))
        pairs = zip(info.shape, declared)
        shape = [own if isinstance(own, int) or isinstance(x, int) else x for own, x in pairs]
        return NodeArg(info.name, kind, shape)


def _is_saved(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and is_saved_model(source)


def _keywords(source: Any, options: SessionOptions, given: dict[str, Any]) -> dict[str, Any]:
    if IN_MEMORY in dict(options.only_there) or _WEIGHTS_FOLDER in options.entries:
        raise UnsupportedError("weights must lie beside the model. Save them there.")
    keywords: dict[str, Any] = {"threads": max(options.intra_op_num_threads, 0) or None}
    if options.entries.get(FLUSH_DENORMALS) == "1":
        keywords["flush_denormals"] = True
    if "set_seed" in SETTINGS:
        keywords["seed"] = SETTINGS["set_seed"][0] % 2**64
    merged = {
        "dims": {**_overridden(source, options), **(given.get("dims") or {})},
        "constants": {**options.initializers, **(given.get("constants") or {})},
    }
    return keywords | given | {name: each for name, each in merged.items() if each}


def _overridden(source: Any, options: SessionOptions) -> dict[str, int]:
    """A name that the model lacks is no error here, as it would be for `compile`."""
    if not (options.dims or options.denotations) or _is_saved(source):
        return {}
    from tensorkiln.frontends.onnx.interface import open_sizes

    by_denotation = {name.lower(): size for name, size in options.denotations.items()}
    sizes = (
        (name, options.dims.get(name, by_denotation.get(denotation.lower())))
        for name, denotation in open_sizes(source)
    )
    return {name: size for name, size in sizes if size is not None}


def _loaded(path: str | os.PathLike[str], options: dict[str, Any]) -> Model:
    taken = {x: options.pop(x) for x in ("threads", "seed", "map_weights") if x in options}
    model = load(path, **taken)
    if options.get("flush_denormals") == model.flushes_denormals:
        del options["flush_denormals"]
    if options:
        raise OptionError(f"{path} is compiled already. Give {min(options)} to tensorkiln.compile.")
    return model


class Real:
    model = None

    def __init__(self, source: Any, options: SessionOptions, providers: Providers) -> None:
        self._runtime = runtime = onnx_runtime()
        for name, arguments in SETTINGS.items():
            getattr(runtime, name)(*arguments)
        available = runtime.get_available_providers()
        chosen = [each for each in providers.items() if each[0] in available] or [(CPU, {})]
        self._held = {
            x: runtime.OrtValue.ortvalue_from_numpy(y) for x, y in options.initializers.items()
        }
        source = source.SerializeToString() if hasattr(source, "SerializeToString") else source
        self._session = session = runtime.InferenceSession(source, self._options(options), chosen)
        self.metadata, self.providers = session.get_modelmeta(), session.get_provider_options()
        self.providers = {name: self.providers[name] for name in session.get_providers()}
        self.inputs, self.outputs = session.get_inputs(), session.get_outputs()
        self.initializers = session.get_overridable_initializers()

    def run(
        self, feeds: Mapping[str, Any], out: Mapping[str, Any] | None, run_options: Any
    ) -> dict[str, Any]:
        """It leaves the buffers to its caller, and asks only once whether to terminate."""
        theirs = self._runtime.RunOptions()
        theirs.terminate = bool(run_options and run_options.terminate)
        results = self._session.run(None, {x: on_the_host(y) for x, y in feeds.items()}, theirs)
        return {each.name: result for each, result in zip(self.outputs, results)}

    def _options(self, ours: SessionOptions) -> Any:
        theirs = self._runtime.SessionOptions()
        for name in SessionOptions.__dataclass_fields__.keys() - {"enable_profiling"}:
            if hasattr(theirs, name):
                setattr(theirs, name, type(getattr(theirs, name))(getattr(ours, name)))
        calls: dict[str, Mapping[str, Any]] = {
            "add_session_config_entry": ours.entries,
            "add_free_dimension_override_by_name": ours.dims,
            "add_free_dimension_override_by_denotation": ours.denotations,
            "add_initializer": self._held,
        }
        listed = [(name, each) for name, table in calls.items() for each in table.items()]
        for name, arguments in (*listed, *ours.only_there):
            getattr(theirs, name)(*arguments)
        return theirs
