"""generate."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from tensorkiln.cli import flags
from tensorkiln.cli.display import printable, stage_progress
from tensorkiln.cli.opening import require_no_flags
from tensorkiln.errors import OptionError
from tensorkiln.generating import Generator
from tensorkiln.generating.compiling import compile_generator
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.stages import Stages
from tensorkiln.runtime.loading import is_saved_model
from tensorkiln.runtime.saving import check_destination


def _models_own(meaning: str) -> Any:
    return typer.Option(help=meaning, show_default="the model's")


@flags.with_options
def generate(
    options: Options,
    source: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A decoder's file or folder, its name on the Hub, or a saved generator.",
        ),
    ],
    prompt: Annotated[
        str | None, typer.Argument(metavar="[PROMPT]", help="Text, or a sound file to transcribe.")
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(min=0, help="The most to make.", show_default="what the context holds"),
    ] = None,
    temperature: Annotated[float, typer.Option(help="0 takes the likeliest token.")] = 0,
    top_k: Annotated[int | None, _models_own("Draw from so many tokens; 0 for all.")] = None,
    top_p: Annotated[float | None, _models_own("Draw from this much of the probability.")] = None,
    repetition_penalty: Annotated[float | None, _models_own("1 for none.")] = None,
    chat: Annotated[
        bool, typer.Option("--chat/--raw", help="Whether to apply the model's chat template.")
    ] = True,
    language: Annotated[
        str | None, typer.Option(help="That of the sound, such as en.", show_default="detected")
    ] = None,
    context: Annotated[
        int | None,
        typer.Option(min=1, help="How many tokens the cache holds.", show_default="2048"),
    ] = None,
    tokenizer: Annotated[Path | None, _models_own("A folder with a tokenizer.json.")] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the compiled generator.")
    ] = None,
    dump: flags.Dump = None,
) -> None:
    """Stream text from a language model."""
    if prompt is None and save is None:
        raise OptionError("give a prompt, or --save to compile the model only.")
    if save:
        check_destination(save)
    generator = _opened(source, replace(options, seed=None), context, tokenizer, dump)
    if save:
        generator.save(save)
    if prompt is None:
        return
    is_chat = chat and generator.has_chat_template
    for piece in generator.generate(
        [{"role": "user", "content": prompt}] if is_chat else prompt,
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        repetition_penalty=repetition_penalty,
        seed=options.seed,
        language=language,
    ):
        print(_without_controls(piece), end="", flush=True)
    print()
    if max_tokens is None and generator.length == generator.context:
        print("The context is full. --context makes it larger.", file=sys.stderr)
    print(f"prompt: {generator.prompt_pace}; generation: {generator.pace}", file=sys.stderr)


def _without_controls(text: str) -> str:
    """A model's words must not be able to drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda x: printable(x[0]), text)


def _opened(
    source: str, options: Options, context: int | None, tokenizer: Path | None, dump: Path | None
) -> Generator:
    if is_saved_model(source):
        require_no_flags(source, options, tokenizer, dump)
        return Generator(source, context=context, threads=options.threads)
    with stage_progress() as show:
        return Generator(compile_generator(source, context, tokenizer, options, Stages(dump, show)))
