"""Tree ensembles against ONNX Runtime, through `InferenceSession`: `python -m bench.estimators`."""

import argparse
import sys
from functools import partial
from itertools import cycle

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, tree

import tensorkiln.ort
from tensorkiln.measuring import machine
from tensorkiln.measuring.turns import compare

_TARGETS = {1000: 2.0, 1: 1.0}
"""By the number of rows."""
_CASES = {
    "one tree, 3 classes": (tree.DecisionTreeClassifier, 3),
    "random forest, 2 classes": (ensemble.RandomForestClassifier, 2),
    "random forest, 10 classes": (ensemble.RandomForestClassifier, 10),
    "random forest, regression": (partial(ensemble.RandomForestRegressor, max_features=0.3), 0),
    "gradient boosting, 2 classes": (ensemble.GradientBoostingClassifier, 2),
    "XGBoost, 2 classes": (xgboost.XGBClassifier, 2),
    "XGBoost, 10 classes": (xgboost.XGBClassifier, 10),
    "XGBoost, regression": (xgboost.XGBRegressor, 0),
    "LightGBM, 2 classes": (partial(lightgbm.LGBMClassifier, verbose=-1), 2),
    "LightGBM, regression": (partial(lightgbm.LGBMRegressor, verbose=-1), 0),
}
"""Each with its library's defaults, which are 100 trees for each class."""


def table(rows: int, features: int, classes: int):
    """Features, noisy targets, and as many further rows. No classes means regression."""
    random = np.random.default_rng(0)
    x, unseen = random.standard_normal((2, rows, features), np.float32)
    signal = np.sin(x @ random.normal(0, 0.4, (features, 3))).sum(1) + random.normal(0, 0.2, rows)
    return x, signal.argsort().argsort() * classes // rows if classes else signal, unseen


def converted(trained, x, zipmap: bool = True):
    types = [("X", FloatTensorType([None, x.shape[1]]))]
    if isinstance(trained, xgboost.XGBModel):
        return onnxmltools.convert_xgboost(trained, initial_types=types)
    if isinstance(trained, lightgbm.LGBMModel):
        return onnxmltools.convert_lightgbm(trained, initial_types=types, zipmap=zipmap)
    options = {"zipmap": False} if hasattr(trained, "classes_") and not zipmap else None
    return skl2onnx.to_onnx(trained, x[:1], options=options, target_opset={"": 18, "ai.onnx.ml": 3})


def check(ours: list, theirs: list) -> None:
    for a, b in zip(ours, theirs, strict=True):
        if isinstance(b, list):
            assert [list(row) for row in a] == [list(row) for row in b]
            a, b = (np.array([list(row.values()) for row in each]) for each in (a, b))
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, 0, 1e-4 * np.abs(b).max())
        else:
            np.testing.assert_array_equal(a, b)


def caller(runtime, data: bytes, batches, threads: int):
    """Each call gets other rows, as in use. The same row again would train the CPU's guesses."""
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session, feeds = runtime.InferenceSession(data, options), cycle({"X": x} for x in batches)
    return lambda: session.run(None, next(feeds))


def ratio(data: bytes, batches, threads: int, turns: int) -> tuple[float, float]:
    """On several threads, ONNX Runtime breaks a tie of votes otherwise than scikit-learn does."""
    ours, theirs = (caller(x, data, batches, threads) for x in (tensorkiln.ort, onnxruntime))
    check(ours(), caller(onnxruntime, data, batches, 1)())
    found = compare(ours, theirs, turns)
    return found.ours, found.ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--zipmap", action="store_true", help="give each row's scores as a dict")
    options, has_missed = parser.parse_args(), False
    print(f"{machine.description()}\n")
    print("| model | 1,000 rows, µs | ratio, 1 thread | 2 threads | one row, µs | ratio |")
    print("|---" * 6 + "|")
    for name, (make, classes) in _CASES.items():
        x, y, unseen = table(5000, 30, classes)
        data = converted(make(random_state=0).fit(x, y), x, options.zipmap).SerializeToString()
        cells = []
        for rows, threads in ((1000, 1), (1000, 2), (1, 1)):
            seconds, found = ratio(data, unseen.reshape(-1, rows, 30), threads, options.turns)
            cells += [f"{seconds * 1e6:.0f}"] * (threads == 1)
            cells.append(f"{found:.2f}" + " missed" * (found < _TARGETS[rows]))
            has_missed |= found < _TARGETS[rows]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
