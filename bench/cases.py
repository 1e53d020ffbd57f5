"""A model at one size, written `NAME:1x128`, with its inputs and ONNX Runtime's outputs."""

from functools import partial

import numpy as np

import tensorkiln
from bench import inputs, models, rival

_TOLERANCES = {
    "piper": 1e-2,
    "kokoro": 5e-2,
    "half": 1e-2,
    "int8": 1e-1,
    "qdq": 5e-2,
    "qlinear": 5e-2,
}
"""By the end of a name. Where activations are quantised, one rounding that falls the other way
spreads through all later layers."""


class Case:
    def __init__(self, text: str) -> None:
        self.name, size = text.split(":")
        self.path, shape = models.path_of(self.name), tuple(map(int, size.split("x")))
        session = rival.session(self.path, 2, exact=True)
        self.feeds = inputs.for_case(self.name, [x.name for x in session.get_inputs()], shape)
        self.shapes = {name: array.shape for name, array in self.feeds.items()}
        self._expected = session.run(None, self.feeds)

    def error(self, model: tensorkiln.Model) -> float:
        """Raises if it is too large."""
        return self.error_of(model.run(self.feeds))

    def error_of(self, ours) -> float:
        tolerance = _TOLERANCES.get(self.name.split("-")[-1], rival.TOLERANCE)
        theirs = self._expected
        if self.name.startswith("kokoro"):
            ours, theirs = {name: _loudness(x) for name, x in ours.items()}, [_loudness(*theirs)]
        return rival.checked_error(ours, theirs, tolerance)

    def checked(self, model: tensorkiln.Model):
        """A call to time."""
        self.error(model)
        return partial(model.run, self.feeds)


def _loudness(wave: np.ndarray) -> np.ndarray:
    """Kokoro takes the phase of numbers next to zero, so no two runtimes agree on its waveform."""
    return wave.reshape(-1, 600).std(1)
