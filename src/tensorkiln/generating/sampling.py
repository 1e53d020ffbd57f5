"""Choosing the next token from the logits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from random import Random
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import InputError, OptionError

_MOST = {"temperature": 1000, "top_k": 10**9, "top_p": 1, "repetition_penalty": 1000}


@dataclass(frozen=True, kw_only=True)
class Sampler:
    random: Random
    temperature: float = 0
    top_k: int = 0
    """0 for no limit."""
    top_p: float = 1
    repetition_penalty: float = 1

    @staticmethod
    def of(given: Mapping[str, Any], models_own: Mapping[str, Any], seed: int | None) -> "Sampler":
        for name in given.keys() - _MOST.keys():
            raise OptionError(f"there is no setting {name!r}. See help(Generator.tokens).")
        settings = (*models_own.items(), *given.items())
        chosen = {name: x for name, x in settings if name in _MOST and x is not None}
        return Sampler(random=Random(seed), **chosen)

    def __post_init__(self) -> None:
        for name, most in _MOST.items():
            if not (isinstance(given := getattr(self, name), Real) and 0 <= float(given) <= most):
                raise OptionError(f"{name} must be a number from 0 to {most:,}, not {given!r}.")
        if not self.repetition_penalty:
            raise OptionError("repetition_penalty must be above 0. With 1 there is none.")

    def choose(self, logits: Array, seen: Sequence[int], banned: Sequence[int]) -> int:
        if (penalty := self.repetition_penalty) != 1:
            repeated = logits[seen]
            logits[seen] = np.where(repeated < 0, repeated * penalty, repeated / penalty)
        logits[banned] = -np.inf
        if not np.isfinite(logits[best := int(logits.argmax())]):
            raise InputError("the model's logits are not finite. Check its weights and its input.")
        return self._drawn(logits) if self.temperature else best

    def _drawn(self, logits: Array) -> int:
        count = int(min(self.top_k or len(logits), len(logits)))
        tokens = np.argpartition(logits, -count)[-count:]
        if self.top_p < 1:
            tokens = tokens[np.argsort(-logits[tokens], kind="stable")]
        scores = logits[tokens].astype(np.float64)
        with np.errstate(over="ignore"):
            totals = np.exp((scores - scores.max()) / self.temperature).cumsum()
        kept = totals[np.searchsorted(totals, self.top_p * totals[-1])]
        return int(tokens[np.searchsorted(totals, self.random.random() * kept, "right")])
