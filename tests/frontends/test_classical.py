"""The operators of `ai.onnx.ml`."""

import numpy as np
import pytest

import tensorkiln
from tests.support import Net, assert_close, normal

X, COUNTS = normal(5, 3), np.int64([[1, 4, 0], [2, 0, 7]])
ML = {"domain": "ai.onnx.ml"}


def numbers(count):
    return normal(count, seed=1).tolist()


def test_features_are_prepared_as_by_onnx_runtime():
    net = Net()
    x, counts = net.input(X, shape=["n", 3]), net.input(COUNTS)
    gaps = net.input(np.where(X > 0, np.nan, X))
    net.check(
        net.Scaler(x, offset=numbers(3), scale=[1.0, 2.0, -0.5], **ML),
        net.Scaler(counts, offset=[0.5], scale=[3.0], **ML),
        *(net.Normalizer(each, norm=norm, **ML) for norm in ("L1", "L2") for each in (x, counts)),
        net.Binarizer(x, threshold=0.2, **ML),
        net.Imputer(gaps, imputed_value_floats=numbers(3), replaced_value_float=np.nan, **ML),
        net.Imputer(counts, imputed_value_int64s=[9], **ML),
        net.OneHotEncoder(counts, cats_int64s=[7, 0, 2], **ML),
        net.ArrayFeatureExtractor(x, net.input([2, 0]), **ML),
        net.ArrayFeatureExtractor(net.input(X[0]), [[1], [1]], **ML),
        net.FeatureVectorizer(x, x, inputdimensions=[2, 4], **ML),
    )


def test_the_max_norm_is_that_of_the_magnitudes():
    net = Net()
    y = net.Normalizer(net.input(np.float32([[-4, 2], [0, 0]])), **ML)
    assert_close(net.run(y), [[[-1, 0.5], [0, 0]]])


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_linear_models_match_onnx_runtime(transform):
    net = Net()
    x = net.input(X, shape=["n", 3])
    given = {"coefficients": numbers(12), "intercepts": numbers(4), "post_transform": transform}
    net.check(
        *net.LinearClassifier(x, classlabels_ints=[7, 3, 5, -1], results=2, **given, **ML),
        net.LinearRegressor(x, targets=4, **given, **ML),
    )


def test_one_score_serves_two_classes():
    net, scores = Net(), X @ numbers(3) + 0.25
    given = {"coefficients": numbers(3), "intercepts": [0.25], "post_transform": "LOGISTIC"}
    outputs = net.LinearClassifier(net.input(X), classlabels_ints=[4, 9], results=2, **given, **ML)
    second = 1 / (1 + np.exp(-scores))
    assert_close(net.run(*outputs), [np.where(scores > 0, 9, 4), np.stack([1 - second, second], 1)])


def test_an_unknown_category_is_an_error_on_request():
    net = Net()
    with pytest.raises(tensorkiln.Error, match="none of the categories"):
        net.run(net.OneHotEncoder(net.input(COUNTS), cats_int64s=[0, 1], zeros=0, **ML))
