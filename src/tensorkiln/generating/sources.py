"""Finds the decoder in what users have: files, folders, names on the Hub and modules."""

import os
import re
import sys
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tensorkiln.errors import ModelError, located, optional_module
from tensorkiln.frontends.onnx.importer import import_onnx
from tensorkiln.frontends.onnx.reader import ModelFile
from tensorkiln.generating.joining import with_encoder
from tensorkiln.generating.surroundings import Finder, Surroundings, finder_in
from tensorkiln.graph import Graph
from tensorkiln.locating import hub
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.reading import read

_DECODERS = "model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx"
_SWITCH = "use_cache_branch"


@dataclass(frozen=True)
class Decoder:
    graph: Graph
    """With its cache as inputs and outputs, and with its encoder if it has one."""
    surroundings: Surroundings = field(default_factory=Surroundings)
    may_be_for_one_token: bool = False


def find_decoder(source: Any, options: Options) -> Decoder:
    if (library := sys.modules.get("transformers")) and isinstance(source, library.PreTrainedModel):
        return _from_transformers(source, options)
    if not isinstance(source, str | os.PathLike):
        graph = read(source, options, ())
        return Decoder(graph, may_be_for_one_token=_SWITCH in graph.named_inputs)
    name, path = os.fspath(source), Path(source)
    if re.fullmatch(rf"({hub.SCHEME})?[\w-][\w.-]*/[\w.-]+", name) and not (
        os.path.lexists(path.parent) or path.suffix in (".onnx", ".pt2", ".kiln")
    ):
        return _from_transformers(name.removeprefix(hub.SCHEME), options)
    if name.startswith(hub.SCHEME):
        return _from_file(hub.download(name), partial(hub.beside, name), options)
    if not os.path.isdir(path):  # noqa: PTH112 (this never raises)
        folders = [path.parent, *[path.parent.parent] * (path.parent.name == "onnx")]
        return _from_file(path, finder_in(*folders), options)
    find = finder_in(path, path / "onnx")
    others = sorted(path.glob("*.onnx"))
    if file := next(filter(None, map(find, _DECODERS)), others[0] if len(others) == 1 else None):
        return _from_file(file, find, options)
    if not find("config.json") or others:
        raise ModelError(
            f"{path} has no {', '.join(_DECODERS)} or checkpoint of `transformers`. "
            "Give the decoder's own file."
        )
    return _from_transformers(name, options)


def _from_transformers(source: Any, options: Options) -> Decoder:
    optional_module("torch", "torch")
    optional_module("transformers", "transformers")
    from tensorkiln.generating import checkpoints

    program, surroundings, name = checkpoints.exported(source)
    return Decoder(replace(read(program, options, ()), name=options.name or name), surroundings)


def _from_file(path: Path, find: Finder, options: Options) -> Decoder:
    """A merged export has one branch for the first step and one for all others."""
    if path.suffix != ".onnx":
        return Decoder(read(path, options, ()), Surroundings.read(find))
    inputs = [x.name for x in _opened(path).proto.graph.input]

    def branch(file: Path, has_past: bool, outputs: list[str] | None = None) -> Graph:
        constants = {_SWITCH: [has_past]} if _SWITCH in inputs else {}
        given = {**(options.constants or {}), **constants}
        freezes, sizes = not options.keeps_parameters, (options.shapes or {}, options.dims or {})
        graph = import_onnx(_opened(file), *sizes, given, freezes, outputs)
        return replace(graph, name=options.name or graph.name)

    def sibling(part: str) -> Path:
        name = re.sub("decoder_with_past_model|decoder_model_merged", part, path.name)
        if name == path.name or not (found := find(name)):
            raise ModelError(f"{path} needs its {part}.onnx beside it, named as optimum does.")
        return found

    graph, surroundings = branch(path, has_past=True), Surroundings.read(find)
    if crossing := [name for name in inputs if ".encoder." in name]:
        presents = [name.replace("past_key_values", "present") for name in crossing]
        first = branch(path if _SWITCH in inputs else sibling("decoder_model"), False, presents)
        encoder = read(sibling("encoder_model"), Options(), ())
        graph = with_encoder(graph, first, encoder, surroundings.features)
    is_traced_so = _SWITCH in inputs or "with_past" in path.name
    return Decoder(graph, surroundings, is_traced_so)


def _opened(path: Path) -> ModelFile:
    """Our cache keeps every position, even where the file would keep only a window of them."""
    with located(str(path)):
        file = ModelFile(path)
    for attribute in (x for node in file.proto.graph.node for x in node.attribute):
        if attribute.name == "sliding_window_cache":
            attribute.i = 0
    return file
