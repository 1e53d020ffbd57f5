"""ONNX's node tests, through the backend and so through compiled C."""

import functools
import warnings

import numpy as np
from onnx import TensorProto, numpy_helper

from tensorkiln import onnx_backend


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        return {case.name: case for case in collect_testcases(None)}


def check(case):
    """By the comparison of ONNX's own runner. Gives the inputs that had to be fixed."""
    from onnx.backend.test.runner import Runner

    prepared = onnx_backend.prepare(case.model, threads=1)
    for inputs, expected in case.data_sets:
        actual = prepared.run(list(map(_plain, inputs)))
        Runner.assert_similar_outputs(list(map(_plain, expected)), actual, case.rtol, case.atol)
    return prepared.fixed


def _plain(data):
    if isinstance(data, TensorProto):
        return numpy_helper.to_array(data)
    return data if data is None or isinstance(data, list) else np.asarray(data)
