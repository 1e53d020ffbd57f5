"""Files as format 1 has them. They are never made again: every release has to open these."""

import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorkiln
from tensorkiln.runtime import Model
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.targets import TARGETS
from tensorkiln.toolchain import find_compiler

STORED = Path(__file__).with_name("1")
X = np.float32([[1, -2, 3], [0, 5, -1], [2, 2, 2]])
PRODUCT = X @ [[1, 2], [3, 4], [5, 6]]


def with_library(bundle):
    """They hold their C and no library, which would run on one kind of machine only."""
    library = find_compiler(TARGETS["generic"]).shared_library("stored", bundle.files)
    system, architecture = TARGETS["generic"].platform
    platform = replace(bundle.manifest.platform, system=system, architecture=architecture)
    return replace(bundle, library=library, manifest=replace(bundle.manifest, platform=platform))


@pytest.mark.parametrize(
    "read",
    [
        lambda: Bundle.read(STORED / "model"),
        lambda: pickle.loads((STORED / "model.pickle").read_bytes())._instance.bundle,
    ],
    ids=["folder", "pickle"],
)
@pytest.mark.parametrize("is_stepped", [True, False])
def test_a_saved_model_runs(read, is_stepped):
    bundle = with_library(read())
    table = bundle.manifest.table if is_stepped else None
    model = Model(replace(bundle, manifest=replace(bundle.manifest, table=table)), 1)
    assert [str(x) for x in model.inputs] == ["x: float32[n, 3]", "c: bool[]"]
    for flag, expected in ((True, -PRODUCT), (False, np.abs(PRODUCT))):
        y, places = model(X, flag).values()
        assert y.tolist() == expected.tolist() and places.tolist() == np.argwhere(X).T.tolist()


def test_a_tuning_database_is_found_and_followed(tmp_path):
    shutil.copy(STORED / "model.tuning", tmp_path)
    proto = onnx.parser.parse_model((STORED / "model.txt").read_text())
    plain, tuned = (
        tensorkiln.compile(proto, target="generic", tuning=x)
        for x in (None, tmp_path / "model.tuning")
    )
    assert tuned.report.tuning_hits > 0 == tuned.report.tuning_misses
    assert plain._instance.bundle.files != tuned._instance.bundle.files
    assert tuned(X, True)["y"].tolist() == (-PRODUCT).tolist()
