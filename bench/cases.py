"""A model at one size, written `NAME:1x128`, with its inputs and ONNX Runtime's outputs."""

from functools import partial

import tensorkiln
from bench import inputs, models, rival

_TOLERANCES = {"piper": 1e-2}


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
        tolerance = _TOLERANCES.get(self.name, rival.TOLERANCE)
        return rival.checked_error(model.run(self.feeds), self._expected, tolerance)

    def checked(self, model: tensorkiln.Model):
        """A call to time."""
        self.error(model)
        return partial(model.run, self.feeds)
