"""ONNX's node tests, through the backend and so through compiled C."""

import functools
import warnings

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.runner import Runner

from tensorkiln import onnx_backend


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        return {case.name: case for case in collect_testcases(None)}


def check(case, expected=None):
    """Gives the names of the inputs that had to be fixed."""
    prepared = onnx_backend.prepare(case.model, threads=1)
    for inputs, outputs in case.data_sets:
        inputs = list(map(_plain, inputs))
        wanted = expected(case, inputs) if expected else map(_plain, outputs)
        _compare(list(prepared.run(inputs)), list(wanted), case)
    return prepared.fixed


def _compare(actual, expected, case):
    """ONNX's own comparison, which does not look at the length of a sequence."""
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            _compare(*pair, case)
    else:
        Runner.assert_similar_outputs([expected], [actual], case.rtol, case.atol)


def _plain(data):
    if isinstance(data, TensorProto):
        return numpy_helper.to_array(data)
    return data if data is None or isinstance(data, list) else np.asarray(data)
