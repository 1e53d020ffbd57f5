"""Models of scikit-learn, XGBoost and LightGBM, as their converters write them."""

import warnings

import numpy as np
import onnxruntime
import pytest

import tensorkiln.ort

pytestmark = pytest.mark.frameworks
pytest.importorskip("skl2onnx")

from sklearn import (  # noqa: E402
    calibration,
    cluster,
    compose,
    decomposition,
    ensemble,
    feature_extraction,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline  # noqa: E402

from bench import estimators  # noqa: E402
from bench.estimators import lightgbm, xgboost  # noqa: E402

NAMES = np.array(["oak", "Élm", "ash", "yew"])
FEW = {"n_estimators": 11, "random_state": 0}
CLASSIFIERS = {
    "tree": lambda: tree.DecisionTreeClassifier(random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(**FEW),
    "boosting": lambda: ensemble.GradientBoostingClassifier(**FEW),
    "adaboost": lambda: ensemble.AdaBoostClassifier(n_estimators=4, random_state=0),
    "logistic": lambda: make_pipeline(
        preprocessing.StandardScaler(), decomposition.PCA(4), linear_model.LogisticRegression()
    ),
    "linear_svc": svm.LinearSVC,
    "svc": svm.SVC,
    "svc_with_probabilities": lambda: svm.SVC(kernel="poly", probability=True, random_state=0),
    "bayes": naive_bayes.GaussianNB,
    "neighbours": neighbors.KNeighborsClassifier,
    "perceptron": lambda: neural_network.MLPClassifier((8,), max_iter=30, random_state=0),
    "calibrated": lambda: calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
}
OTHERS = {
    "extra_trees": lambda: ensemble.ExtraTreesRegressor(**FEW),
    "boosting": lambda: ensemble.GradientBoostingRegressor(**FEW),
    "svr": svm.SVR,
    "sigmoid_svr": lambda: svm.NuSVR(kernel="sigmoid", gamma=0.01),
    "one_class": svm.OneClassSVM,
    "isolation": lambda: ensemble.IsolationForest(n_estimators=3, random_state=0),
    "means": lambda: cluster.KMeans(3, random_state=0),
    "bins": lambda: preprocessing.KBinsDiscretizer(3, encode="onehot-dense"),
}
BOOSTERS = {
    "xgboost": lambda: xgboost.XGBClassifier(**FEW),
    "xgboost_regressor": lambda: xgboost.XGBRegressor(**FEW),
    "lightgbm": lambda: lightgbm.LGBMClassifier(**FEW, verbose=-1),
    "lightgbm_regressor": lambda: lightgbm.LGBMRegressor(**FEW, verbose=-1),
}


@pytest.fixture(autouse=True)
def quietly():
    with warnings.catch_warnings(action="ignore"):
        yield


def as_in_onnx_runtime(proto, feeds):
    data = proto.SerializeToString()
    ours = tensorkiln.ort.InferenceSession(data, enable_fallback=False)
    theirs = onnxruntime.InferenceSession(data)
    for session_side in ("get_inputs", "get_outputs"):
        a, b = (
            [(x.name, x.type) for x in getattr(each, session_side)()] for each in (ours, theirs)
        )
        assert a == b
    results = ours.run(None, feeds)
    estimators.check(results, theirs.run(None, feeds))
    return results


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers_with_named_classes(name, classes):
    x, y, unseen = estimators.table(300, 6, classes)
    trained = CLASSIFIERS[name]().fit(x, NAMES[y])
    labels, _ = as_in_onnx_runtime(estimators.converted(trained, x), {"X": unseen})
    assert list(labels) == list(trained.predict(unseen))


@pytest.mark.parametrize("name", OTHERS)
def test_regressors_and_others(name):
    x, y, unseen = estimators.table(300, 6, 9)
    as_in_onnx_runtime(estimators.converted(OTHERS[name]().fit(x, y), x), {"X": unseen})


def test_trees_in_double_precision_and_with_several_targets():
    x, y, unseen = (each.astype(float) for each in estimators.table(300, 6, 9))
    trained = ensemble.RandomForestRegressor(**FEW).fit(x, np.stack([y, -y, y * y], 1))
    model = tensorkiln.compile(estimators.converted(trained, x))
    np.testing.assert_allclose(*model(unseen).values(), trained.predict(unseen), 1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", BOOSTERS)
def test_boosters_with_missing_values(name, classes):
    x, y, unseen = estimators.table(600, 6, classes)
    x[::7, 1] = x[::5, 2] = unseen[::3, 1] = unseen[::4, 2] = unseen[::9, 0] = np.nan
    trained = BOOSTERS[name]().fit(x, y)
    first, *_ = as_in_onnx_runtime(estimators.converted(trained, x), {"X": unseen})
    np.testing.assert_allclose(first.ravel(), trained.predict(unseen), 1e-4, 1e-5)


def test_categorical_splits():
    x, y, unseen = estimators.table(2000, 3, 2)
    x[:, 0], unseen[:, 0] = (np.abs(each[:, 0] * 9).round() for each in (x, unseen))
    trained = BOOSTERS["lightgbm"]().fit(x, y ^ (x[:, 0] % 3 == 0), categorical_feature=[0])
    labels, _ = as_in_onnx_runtime(estimators.converted(trained, x), {"X": unseen})
    assert list(labels) == list(trained.predict(unseen))


def test_a_table_with_categories_and_gaps():
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType

    x, y, _ = estimators.table(200, 2, 3)
    x[::6, 0], words = np.nan, np.stack([NAMES[y % 2], NAMES[np.arange(200) % 4]], 1)
    unknown = {"handle_unknown": "use_encoded_value", "unknown_value": -1}
    columns = compose.make_column_transformer(
        (impute.SimpleImputer(), [0, 1]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [2]),
        (preprocessing.OrdinalEncoder(**unknown), [3]),
    )
    trained = make_pipeline(columns, CLASSIFIERS["forest"]())
    trained.fit(np.hstack([x.astype(object), words]), NAMES[y])
    types = [("numbers", FloatTensorType([None, 2])), ("words", StringTensorType([None, 2]))]
    words[::5] = "fir"
    labels, _ = as_in_onnx_runtime(
        to_onnx(trained, initial_types=types), {"numbers": x, "words": words}
    )
    assert list(labels) == list(trained.predict(np.hstack([x.astype(object), words])))


def test_a_dict_of_features():
    from skl2onnx import to_onnx
    from skl2onnx.common import data_types as types

    x, y, _ = estimators.table(200, 4, 9)
    rows = [dict(zip(NAMES.tolist(), row)) for row in x.tolist()]
    vectorizer = feature_extraction.DictVectorizer(sparse=False)
    trained = make_pipeline(vectorizer, OTHERS["boosting"]()).fit(rows, y)
    kind = types.DictionaryType(types.StringTensorType([1]), types.FloatTensorType([]))
    proto = to_onnx(trained, initial_types=[("X", kind)])
    for row in (rows[0], {"ash": 1.5, "fir": 2.0}):
        (result,) = as_in_onnx_runtime(proto, {"X": row})
        np.testing.assert_allclose(result[0], trained.predict([row]), 1e-5)
