"""From a source to the compiled model of a generator."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from tensorkiln.errors import Error, OptionError
from tensorkiln.generating.description import DESCRIPTION, TOKENIZER, Description
from tensorkiln.generating.sources import find_decoder
from tensorkiln.generating.steps import SOURCE, step_of
from tensorkiln.generating.surroundings import Surroundings
from tensorkiln.pipeline import compile_with
from tensorkiln.pipeline.options import ImportOptions, Options
from tensorkiln.pipeline.stages import Stages
from tensorkiln.runtime.model import Model, with_files
from tensorkiln.symbolic import interval, symbol, symbols_in

_USUAL_CONTEXT = 2048


def options_of(given: dict[str, Any], threads: int | None) -> Options:
    for name in given.keys() - {each.name for each in fields(Options)}:
        raise OptionError(f"there is no option {name!r}. A generator has those of compile.")
    return Options(**given, threads=threads)


def compile_generator(
    source: Any, context: int | None, tokenizer: Any, options: Options, stages: Stages | None = None
) -> Model:
    if options.outputs is not None:
        raise OptionError("a generator's output is its logits. Leave `outputs` out.")
    stages = stages or Stages()
    decoder = stages("read", find_decoder, source, options)
    around = decoder.surroundings
    words = around if tokenizer is None else Surroundings.of_tokenizer(tokenizer)
    context = min(context or _USUAL_CONTEXT, around.longest or 2**31)
    graph = decoder.graph
    if given := graph.named_inputs.get(SOURCE):
        graph = graph.substitute(
            {x: symbol("source_length", 1, context) for x in symbols_in(*given.shape)}
        )
    step = stages("cache", step_of, graph, context)
    read: dict[str, Any] = {
        each.name: None for each in fields(ImportOptions) if each.name != "name"
    }
    model = compile_with(step, replace(options, **read), stages)
    at_once = int(interval(step.inputs[0].shape[0])[1])
    if at_once > 1 and decoder.may_be_for_one_token and not _is_causal(model):
        at_once = 1
    description = Description(
        context=context,
        at_once=at_once,
        settings=around.settings,
        chat_template=words.chat_template,
        special_tokens=words.special_tokens,
        speech=around.speech,
    )
    files = {TOKENIZER: words.tokenizer} if words.tokenizer else {}
    return with_files(model, files | {DESCRIPTION: description.encoded()})


def _is_causal(model: Model) -> bool:
    """A decoder that was traced with one new token may have lost the mask between several."""
    source = {
        x.name: np.ones([n if isinstance(n, int) else 1 for n in x.shape], x.dtype)
        for x in model.inputs[2:]
    }
    tokens = np.arange(1, 4)
    try:
        together = model(tokens, 0, **source)["logits"]
    except Error:
        return False
    *_, apart = (model(tokens[at : at + 1], at, **source)["logits"] for at in range(len(tokens)))
    return bool(np.abs(together - apart).max() <= 1e-3 * np.ptp(apart))
