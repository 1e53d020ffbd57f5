"""Between text and tokens, with the model's own tokeniser and chat template."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

from tensorkiln.base import host
from tensorkiln.errors import InputError, ModelError, optional_module, summary
from tensorkiln.generating.description import Description

Messages = Sequence[Mapping[str, Any]]
_LOOKED_BACK = 4
"""How a token reads can depend on those before it, as for a leading space."""


class Text:
    def __init__(self, tokenizer: bytes) -> None:
        self._library = optional_module("tokenizers", "generate")
        try:
            self._tokenizer = self._library.Tokenizer.from_buffer(tokenizer)
        except Exception as error:
            raise ModelError(
                f"cannot read the tokeniser ({summary(error)}). Get it again."
            ) from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        host.release_free_memory()

    def encode(self, prompt: str | Messages, description: Description) -> list[int]:
        text = prompt if isinstance(prompt, str) else _rendered(prompt, description)
        try:
            text.encode()
        except UnicodeError:
            raise InputError("the prompt is not valid Unicode. Give it in UTF-8.") from None
        return list(self._tokenizer.encode(text, add_special_tokens=isinstance(prompt, str)).ids)

    def stream(self, tokens: Iterable[int], before: Sequence[int]) -> Iterator[str]:
        """A character that takes several tokens comes once it is whole."""
        seen = list(before[-_LOOKED_BACK:])
        decoder = self._library.decoders.DecodeStream(seen, skip_special_tokens=True)
        given = len(self._tokenizer.decode(seen))
        for token in tokens:
            seen.append(token)
            if piece := decoder.step(self._tokenizer, token):
                given += len(piece)
                yield piece
        if rest := self._tokenizer.decode(seen)[given:]:
            yield rest


def _rendered(messages: Messages, description: Description) -> str:
    """In a sandbox, since the template comes with the model."""
    if not (template := description.chat_template):
        raise InputError("this model has no chat template. Give the prompt as text.")
    jinja = optional_module("jinja2.sandbox", "generate").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    jinja.globals |= {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
    try:
        names = description.special_tokens
        return str(
            jinja.from_string(template).render(
                messages=messages, add_generation_prompt=True, **names
            )
        )
    except Exception as error:
        raise InputError(
            f"the chat template does not take these messages ({summary(error)}). "
            "Give each a 'role' and a 'content', or give the prompt as text."
        ) from error


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)
