"""The node tests that fail, and why. One that starts to pass must be taken out."""

import numpy as np

from tests.support import onnx_runtime

REFUSED = {
    "(regex_full_match|string_concat|string_split|strnormalizer)(_.*)?": "it looks inside strings",
    "image_decoder_.*": "it decodes images",
    "(adagrad|adam|momentum|nesterov_momentum)(_multiple)?": "it is for training",
    "training_dropout(_default)?(_mask)?": "it is in training mode",
}
"""With words that the error must have."""


def _by_onnx_runtime(case, inputs):
    return onnx_runtime(
        case.model, {x.name: data for x, data in zip(case.model.graph.input, inputs)}
    )


def _inverse_in_doubles(case, inputs):
    exact = np.fft.ifft(inputs[0].astype(float) @ [1, 1j], axis=1)
    return [np.float32(np.stack([exact.real, exact.imag], -1))]


DISPUTED = {
    # The graph adds a tiny number to 1 and takes the logarithm. That is 0 in the graph's own type.
    "logsoftmax_small_log_probability_(?!float16).*_expanded(_ver18)?": _by_onnx_runtime,
    # The definition gives zeros where the test holds rounding errors of twice its tolerance.
    "dft_inverse(_opset19)?": _inverse_in_doubles,
    # The text divides by the elements and the padding. What hangs over the padding is neither.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": _by_onnx_runtime,
}
"""With a second oracle, which our result has to match."""

RANDOM = "bernoulli(_double|_seed)?(_expanded)?"
"""These hold one draw from NumPy's generator. The specification names no generator."""

COUNT = 61
