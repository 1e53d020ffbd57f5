"""A model at one size, written `NAME:1x128`, with its inputs and ONNX Runtime's outputs."""

from functools import partial

import tensorkiln
from bench import derived, inputs, models, rival
from tensorkiln.measuring.rivals import open_rival

_TOLERANCES = {"piper": 1e-2, "cut": 1e-2, "half": 1e-2, "int8": 1e-1, "qdq": 5e-2, "qlinear": 5e-2}
"""By the end of a name. Where activations are quantised, one rounding that falls the other way
spreads through all later layers."""


class Case:
    def __init__(self, text: str) -> None:
        self.name, size = text.split(":")
        self.path, shape = models.path_of(self.name), tuple(map(int, size.split("x")))
        session = rival.session(self.path, 2, exact=True)
        self.feeds = inputs.for_case(self.name, [x.name for x in session.get_inputs()], shape)
        if "position_ids" in self.feeds:
            self.feeds |= inputs.own_past(session, self.feeds)
        if self.name == "kokoro-cut":
            whole = models.path_of("kokoro")
            self.feeds |= open_rival("onnxruntime", whole, 2, True, [derived.KOKORO_SPECTRUM])(
                self.feeds
            )
        self.shapes = {name: array.shape for name, array in self.feeds.items()}
        self.expected = session.run(None, self.feeds)

    def error(self, model: tensorkiln.Model) -> float:
        """Raises if it is too large."""
        return self.error_of(model.run(self.feeds))

    def error_of(self, outputs) -> float:
        tolerance = _TOLERANCES.get(self.name.split("-")[-1], rival.TOLERANCE)
        return rival.checked_error(outputs, self.expected, tolerance)

    def checked(self, model: tensorkiln.Model):
        """A call to time."""
        self.error(model)
        return partial(model.run, self.feeds)
