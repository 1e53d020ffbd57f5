"""`InferenceSession`."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import fields, replace
from typing import Any

from tensorkiln.errors import (
    Error,
    GpuError,
    InputError,
    MissingPackage,
    OptionError,
    ToolchainError,
)
from tensorkiln.ort.binding import IOBinding
from tensorkiln.ort.engines import FLUSH_DENORMALS, Compiled, Providers, Real
from tensorkiln.ort.environment import CPU, CUDA, get_available_providers
from tensorkiln.ort.failures import NoSuchFile, translated
from tensorkiln.ort.options import SessionOptions
from tensorkiln.ort.profiles import Profile
from tensorkiln.ort.values import OrtValue, on_the_host, unwrapped

_THEIR_KEYWORDS = "disabled_optimizers", "read_config_from_model"
_ON_A_GPU = CUDA, "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider"
_AS_GOOD_AS_THE_CPU = CPU, "AzureExecutionProvider"


class InferenceSession:
    """It takes a saved model too. Further keywords are options of `tensorkiln.compile`.

    Without such keywords, a model that we refuse runs in the real package if that is installed.
    `enable_fallback=False` makes the refusal an error.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        enable_fallback: bool = True,
        **options: Any,
    ) -> None:
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._model_bytes = None if is_path else path_or_bytes
        self._sess_options, self._falls_back = _own(sess_options), bool(int(enable_fallback))
        self._keywords = {name: x for name, x in options.items() if name not in _THEIR_KEYWORDS}
        own = self._sess_options
        self._profile = Profile(own.profile_file_prefix) if own.enable_profiling else None
        with self._profile.event("session_initialization") if self._profile else nullcontext():
            self._open(providers, provider_options)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        results = self._selected(output_names, input_feed, run_options)
        return list(map(on_the_host, results)) if self._uses_gpu else results

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        taken = unwrapped if self._uses_gpu else on_the_host
        feeds = {name: taken(value) for name, value in input_dict_ort_values.items()}
        return list(map(OrtValue, self.run(output_names, feeds, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        def work() -> None:
            try:
                results, problem = self.run(output_names, input_feed, run_options), ""
            except Error as error:
                results, problem = [], str(error)
            callback(results, user_data, problem)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        def run(feeds: Mapping[str, Any], out: Mapping[str, Any]) -> dict[str, Any]:
            try:
                return self._results(feeds, out, run_options)
            except Error as error:
                raise translated(error, RuntimeError) from None

        iobinding.fill_outputs(run, self._uses_gpu)

    def get_inputs(self) -> list[Any]:
        return list(self._engine.inputs)

    def get_outputs(self) -> list[Any]:
        return list(self._engine.outputs)

    def get_overridable_initializers(self) -> list[Any]:
        return list(self._engine.initializers)

    def get_modelmeta(self) -> Any:
        return self._engine.metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._engine.providers)

    def get_provider_options(self) -> Providers:
        return self._engine.providers

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        self._open(providers, provider_options)

    def enable_fallback(self) -> None:
        self._falls_back = True

    def disable_fallback(self) -> None:
        self._falls_back = False

    def end_profiling(self) -> str:
        profile, self._profile = self._profile, None
        return profile.written() if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

    def _selected(self, names: Sequence[str] | None, feeds: Any, run_options: Any) -> list[Any]:
        results = self._results(feeds, None, run_options)
        try:
            return [results[name] for name in names] if names else list(results.values())
        except KeyError as name:
            problem = f"there is no output {name}. The model gives {list(results)}."
            raise translated(InputError(problem)) from None

    def _results(
        self, feeds: Any, out: Mapping[str, Any] | None, run_options: Any
    ) -> dict[str, Any]:
        try:
            if self._profile is None:
                return self._engine.run(feeds, out, run_options)
            with self._profile.event("model_run"):
                return self._engine.run(feeds, out, run_options)
        except Exception as error:
            needed = (x.name for x in self._engine.inputs if not x.type.startswith("optional"))
            lacks_one = not isinstance(feeds, Mapping) or any(x not in feeds for x in needed)
            raise translated(error, *[ValueError] * lacks_one) from None

    def _open(self, providers: Any, provider_options: Any) -> None:
        wanted = _providers(providers or self._sess_options.providers, provider_options)
        source = self._model_bytes if self._model_path is None else self._model_path
        try:
            self._engine = self._compiled_or_real(source, wanted)
        except Exception as error:
            is_absent = isinstance(source, str) and not os.path.exists(source)  # noqa: PTH110 (this never raises)
            raise translated(error, *[NoSuchFile] * is_absent) from None
        self.model = self._engine.model
        """The compiled model, or `None` if the real package runs this session."""
        self._uses_gpu = self.model is not None and CUDA in self._engine.providers
        if self.model is not None and self._sess_options.optimized_model_filepath:
            self._write_optimised(source, wanted)

    def _compiled_or_real(self, source: Any, wanted: Providers) -> Compiled | Real:
        try:
            return self._compiled(source, wanted)
        except Exception as refusal:
            if self._falls_back and not self._keywords and (real := self._real(source, wanted)):
                _warn(f"ONNX Runtime runs this model, because tensorkiln cannot: {refusal}")
                return real
            raise

    def _compiled(self, source: Any, wanted: Providers) -> Compiled:
        """The first provider that we have counts."""
        first = next((name for name in wanted if name in (*_ON_A_GPU, CPU)), CPU)
        reason = ""
        if first != CPU and CUDA in get_available_providers():
            try:
                number = int(wanted[first].get("device_id", 0))
                return Compiled(source, self._sess_options, number, self._keywords)
            except (GpuError, MissingPackage, ToolchainError) as error:
                reason = f" The cause: {error}"
        engine = Compiled(source, self._sess_options, None, self._keywords)
        preferred = list(wanted)[: [*wanted, CPU].index(CPU)]
        others = [name for name in preferred if name not in _AS_GOOD_AS_THE_CPU]
        if others and CUDA not in engine.providers:
            _warn(f"tensorkiln runs on the CPU, not on {', '.join(others)}.{reason}")
        return engine

    def _real(self, source: Any, wanted: Providers) -> Real | None:
        """If it is missing, or refuses the model too, our own error says more."""
        with suppress(Exception):
            return Real(source, self._sess_options, wanted)
        return None

    def _write_optimised(self, source: Any, wanted: Providers) -> None:
        if not self._real(source, wanted):
            _warn("only ONNX Runtime writes optimized_model_filepath. Use session.model.save.")


def _own(options: Any) -> SessionOptions:
    """The real package's options do not show their overrides, so those are lost."""
    if options is None or isinstance(options, SessionOptions):
        return options or SessionOptions()
    shown = (each.name for each in fields(SessionOptions) if hasattr(options, each.name))
    own = replace(SessionOptions(), **{name: getattr(options, name) for name in shown})
    with suppress(RuntimeError, AttributeError):
        own.entries[FLUSH_DENORMALS] = options.get_session_config_entry(FLUSH_DENORMALS)
    return own


def _providers(given: Any, options: Any) -> Providers:
    try:
        pairs = zip(given, options, strict=True) if options else given
        pairs = [(each, {}) if isinstance(each, str) else each for each in pairs]
        if not isinstance(given, str):
            return {name: {key: str(x) for key, x in each.items()} for name, each in pairs}
    except (TypeError, ValueError, AttributeError):
        pass
    problem = "providers must be a list of names, or of pairs of a name and a dict of options."
    raise translated(OptionError(problem), ValueError)


def _warn(message: str) -> None:
    """It points at the program's own line, and not into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals["__name__"] == __name__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
