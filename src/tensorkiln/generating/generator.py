"""A language model with its cache, its tokeniser and the loop that makes text."""

import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkiln.base.dtypes import INT64, Array
from tensorkiln.errors import Error, InputError, OptionError, located
from tensorkiln.generating import speech
from tensorkiln.generating.description import TOKENIZER, Description
from tensorkiln.generating.sampling import Sampler
from tensorkiln.generating.text import Text
from tensorkiln.runtime import feeds
from tensorkiln.runtime.loading import is_saved_model
from tensorkiln.runtime.model import Model, checked_seed, files_of, load, with_files


@dataclass
class Pace:
    tokens: int = 0
    seconds: float = 0

    def __str__(self) -> str:
        return f"{self.tokens} tokens, {self.tokens / (self.seconds or 1):.1f} tokens/s"


class Generator:
    """It holds one sequence, so one thread at a time may use it.

    Args:
        source: a decoder with a cache, as for `tensorkiln.compile`; a folder with one, or with a
            checkpoint; a `transformers` model or its name on the Hub; or a saved generator.
        context: how many tokens the cache holds. By default 2,048, and never more than the
            model's own limit.
        threads: how many work on a step.
        tokenizer: a tokeniser of `transformers` or `tokenizers`, or a folder with its files.
            By default it is the one that lies with the model.
        options: those of `tensorkiln.compile`.
    """

    def __init__(
        self,
        source: Any,
        *,
        context: int | None = None,
        threads: int | None = None,
        tokenizer: Any = None,
        **options: Any,
    ) -> None:
        _require_count("context", context, least=1)
        if isinstance(source, str | os.PathLike) and is_saved_model(source):
            if options or tokenizer is not None:
                raise OptionError(
                    f"{source} is compiled already. Give it only context and threads."
                )
            # Reading a tokeniser takes much memory for a moment, so it comes before the weights.
            with suppress(Error, OSError):
                self._text = Text(Path(source, TOKENIZER).read_bytes())
            self.model = load(source, threads=threads)
        elif isinstance(source, Model):
            self.model = with_files(source, {})
        else:
            from tensorkiln.generating.compiling import compile_generator, options_of

            self.model = compile_generator(source, context, tokenizer, options_of(options, threads))
            context = None
        with located(str(source) if isinstance(source, str | os.PathLike) else None):
            self._description = Description.among(files_of(self.model))
        self.context = context or self._description.context
        if self.context > self._description.context:
            raise OptionError(
                f"{source} was compiled for a context of {self._description.context}. "
                "Make it again from the original model."
            )
        (self.vocabulary,) = map(int, self.model.outputs[0].shape)
        self.has_chat_template = bool(self._description.chat_template)
        self.prompt_pace, self.pace = Pace(), Pace()
        """Of the last `generate` or `tokens`: for its prompt, and for the tokens that it made."""
        self._fed: list[int] = []
        self._source: dict[str, Array] = {}

    @property
    def length(self) -> int:
        """How many tokens the cache holds now."""
        return len(self._fed)

    def feed(self, token_ids: ArrayLike) -> Array:
        """Add tokens to the sequence, and give the logits for the one after them."""
        tokens, start, at_once = self._checked(token_ids), self.length, self._description.at_once
        self._require_room(start + len(tokens))
        if self._has_encoder and not self._source:
            raise InputError("this model has an encoder. Call encode(source) first.")
        for at in range(0, len(tokens), at_once):
            step = {"tokens": tokens[at : at + at_once], "position": np.array(start + at, INT64)}
            logits = self.model.run(step | self._source)["logits"]
        self._fed += tokens.tolist()
        return logits

    def reset(self, length: int = 0) -> None:
        """Forget everything after the first `length` tokens."""
        _require_count("length", length, least=0)
        if length is None or length > self.length:
            raise InputError(f"the cache holds {self.length} tokens, and cannot keep {length}.")
        del self._fed[length:]

    def encode(self, source: ArrayLike) -> None:
        """Start a new sequence on this input of the encoder: token ids, or features."""
        if not self._has_encoder:
            raise InputError("this model has no encoder. Give the tokens to feed.")
        info = self.model.inputs[2]
        if info.dtype.kind == "i":
            self._require_room(len(source := self._checked(source)))
        given = feeds.as_array(info, source, any_rank=True)
        given = given[None] if given.ndim < len(info.shape) else given
        feeds.check_shapes([info], [given.shape])
        self._source, self._fed = {info.name: given.copy()}, []

    def generate(self, prompt: Any, **settings: Any) -> Iterator[str]:
        """The text that follows the prompt, piece by piece. The settings are those of `tokens`."""
        text = self._text
        runs = self._runs(prompt, **settings)
        return (piece for before, made in runs for piece in text.stream(made, before))

    def tokens(self, prompt: Any, **settings: Any) -> Iterator[int]:
        """The tokens that follow the prompt, which replaces the sequence so far.

        Args:
            prompt: text, a list of chat messages or token ids; for a model that listens, a
                sound file or its samples.
            max_tokens: the most to make, for each 30 seconds of sound. By default it goes on until
                the context is full.
            temperature: 0 takes the likeliest token. Above that, tokens are drawn.
            top_k: draw only from so many of the likeliest; 0 for all.
            top_p: draw only from the likeliest that have this probability together.
            repetition_penalty: above 1, it makes tokens less likely that are there already.
            seed: makes the draws repeatable.
            stop_tokens: those that end the text, and are left out of it.
            language: for a model that listens, a code such as `en`. By default it is detected.

        The defaults of `top_k`, `top_p`, `repetition_penalty` and `stop_tokens` are the model's.
        """
        runs = self._runs(prompt, **settings)
        return (token for _, made in runs for token in made)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder that `Generator` opens with no compiler, and that C programs can use."""
        self.model.save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has an empty cache of its own. `copy.copy` shares the weights."""
        return partial(Generator, context=self.context), (self.model,)

    @property
    def _has_encoder(self) -> bool:
        return len(self.model.inputs) > 2

    @cached_property
    def _text(self) -> Text:
        if not (tokenizer := files_of(self.model).get(TOKENIZER)):
            raise OptionError(
                f"text needs a tokeniser, and there was no {TOKENIZER} with the model. "
                "Give one as `tokenizer`, or use `tokens` on token ids."
            )
        return Text(tokenizer)

    def _runs(
        self,
        prompt: Any,
        *,
        max_tokens: int | None = None,
        seed: int | None = None,
        stop_tokens: Collection[int] | None = None,
        language: str | None = None,
        **drawing: float | None,
    ) -> Iterator[tuple[list[int], Iterator[int]]]:
        """Each start of the sequence, with the tokens that follow. Long sound has several."""
        _require_count("max_tokens", max_tokens, least=0)
        own, listens = self._description, bool(self._description.speech)
        if language is not None and not listens:
            raise OptionError("`language` is for a model that listens. Leave it out.")
        sampler = Sampler.of(drawing, own.settings, checked_seed(seed))
        stops = own.tokens("eos_token_id") if stop_tokens is None else list(stop_tokens)
        self.prompt_pace, self.pace = Pace(), Pace()
        starts = self._heard(prompt, language) if listens else [self._start(prompt)]
        return ((x, self._following(x, max_tokens, sampler, stops)) for x in starts)

    def _start(self, prompt: Any) -> list[int]:
        is_chat = isinstance(prompt, Sequence) and any(isinstance(x, Mapping) for x in prompt)
        if isinstance(prompt, str) or is_chat:
            own = self._description
            prompt = self._text.encode(prompt, own) or own.tokens("bos_token_id")
        if self._has_encoder:
            self.encode(prompt)
            return self._first_tokens()
        self._require_room(len(tokens := self._checked(prompt)))
        return list(tokens.tolist())

    def _heard(self, sound: Any, language: str | None) -> Iterator[list[int]]:
        for features in speech.windows(sound, self._description.speech or {}):
            self.encode(features)
            logits = self._timed(first := self._first_tokens(), self.prompt_pace)
            yield first + speech.instructions(self._description, language, logits)

    def _first_tokens(self) -> list[int]:
        if not (first := self._description.tokens("decoder_start_token_id")):
            raise OptionError("the model's first token is unknown. Put its config.json beside it.")
        return first + self._description.tokens("forced_bos_token_id")

    def _following(
        self, start: list[int], most: int | None, sampler: Sampler, stops: list[int]
    ) -> Iterator[int]:
        """What the cache has of the start is not computed again."""
        self.reset(sum(takewhile(bool, map(eq, self._fed, start[:-1]))))
        new, pace = start[self.length :], self.prompt_pace
        banned, at_first = (
            [x for x in self._description.tokens(name) if x < self.vocabulary]
            for name in ("suppress_tokens", "begin_suppress_tokens")
        )
        for number in range(self.context - len(start) + 1) if most is None else range(most):
            logits = self._timed(new, pace)
            token = sampler.choose(logits, self._fed, banned if number else banned + at_first)
            if token in stops:
                return
            new, pace, length = [token], self.pace, self.length
            yield token
            if self.length != length:
                raise InputError("the sequence was changed while it was generated. Start again.")

    def _timed(self, tokens: list[int], pace: Pace) -> Array:
        start, logits = time.perf_counter(), self.feed(tokens)
        pace.tokens += len(tokens)
        pace.seconds += time.perf_counter() - start
        return logits

    def _checked(self, token_ids: ArrayLike) -> Array:
        try:
            tokens = np.asarray(token_ids)
        except ValueError:
            tokens = np.empty(0)
        if tokens.dtype.kind not in "iu" or not 0 < tokens.size == (tokens.shape or [1])[-1]:
            raise InputError("give one sequence of token ids: whole numbers, and at least one.")
        if (outside := tokens[(tokens < 0) | (tokens >= self.vocabulary)]).size:
            raise InputError(
                f"token {outside[0]} is outside the vocabulary of {self.vocabulary} tokens. "
                "Use the model's own tokeniser."
            )
        return tokens.reshape(-1).astype(INT64)

    def _require_room(self, length: int) -> None:
        if length > self.context:
            raise InputError(
                f"{length} tokens do not fit the context of {self.context}. "
                "Use fewer, reset the generator, or make one with a larger `context`."
            )


def _require_count(name: str, given: object, least: int) -> None:
    is_whole = isinstance(given, int | np.integer) and not isinstance(given, bool)
    if given is not None and not (is_whole and least <= int(given) < 2**31):  # type: ignore[call-overload]
        raise OptionError(f"{name} must be a whole number, {least} or more, not {given!r}.")
