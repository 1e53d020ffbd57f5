"""Files as each format has them. They are never made again: every release has to open these."""

import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorkiln
from tensorkiln.runtime import Model
from tensorkiln.runtime.loading import read_bundle
from tensorkiln.targets import TARGETS
from tensorkiln.toolchain import find_compiler
from tests.support import Net, normal

STORED = Path(__file__).with_name("1")
FORMATS = [Path(__file__).with_name(name) for name in "12"]
X = np.float32([[1, -2, 3], [0, 5, -1], [2, 2, 2]])
PRODUCT = X @ [[1, 2], [3, 4], [5, 6]]


def proto():
    return onnx.parser.parse_model((STORED / "model.txt").read_text())


def with_library(bundle):
    """They hold their C and no library, which would run on one kind of machine only."""
    library = find_compiler(TARGETS["generic"]).shared_library("stored", bundle.files)
    system, architecture = TARGETS["generic"].platform
    platform = replace(bundle.manifest.platform, system=system, architecture=architecture)
    return replace(bundle, library=library, manifest=replace(bundle.manifest, platform=platform))


@pytest.mark.parametrize(
    "read",
    [
        lambda stored: read_bundle(stored / "model"),
        lambda stored: pickle.loads((stored / "model.pickle").read_bytes())._instance.bundle,
    ],
    ids=["folder", "pickle"],
)
@pytest.mark.parametrize("is_stepped", [True, False])
@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_a_saved_model_runs(stored, read, is_stepped):
    bundle = with_library(read(stored))
    table = bundle.manifest.table if is_stepped else None
    model = Model(replace(bundle, manifest=replace(bundle.manifest, table=table)), 1)
    assert [str(x) for x in model.inputs] == ["x: float32[n, 3]", "c: bool[]"]
    for flag, expected in ((True, -PRODUCT), (False, np.abs(PRODUCT))):
        y, places = model(X, flag).values()
        assert y.tolist() == expected.tolist() and places.tolist() == np.argwhere(X).T.tolist()


def test_format_1_is_replaced_by_a_save_but_a_build_file_of_the_users_is_not(tmp_path):
    folder = shutil.copytree(STORED / "model", tmp_path / "model")
    model = Model(with_library(read_bundle(folder)), 2)
    (folder / "CMakeLists.txt").write_text("project(mine C)\n")
    with pytest.raises(tensorkiln.Error, match=r"replace .*CMakeLists"):
        tensorkiln.compile(proto(), name="stored").save(folder)
    model.save(folder)
    assert tensorkiln.load(folder)(X, True)["y"].tolist() == (-PRODUCT).tolist()
    assert (folder / "CMakeLists.txt").read_text() == "project(mine C)\n"
    with pytest.raises(tensorkiln.Error, match="Compile it again"):
        tensorkiln.load(folder, seed=1)


def test_a_convolution_by_winograds_method_keeps_its_key():
    net = Net()
    x = net.Conv(net.input(normal(1, 64, 16, 16)), normal(64, 64, 3, 3), normal(64), pads=[1] * 4)
    report = tensorkiln.compile(net.model(net.Relu(x)), target="x86-64-v3", library="source").report
    assert [x.key for x in report.kernels if "winograd_conv" in x.ops] == ["3f9195f6b2026a60"]


def test_a_tuning_database_is_found_and_followed(tmp_path):
    shutil.copy(STORED / "model.tuning", tmp_path)
    plain, tuned = (
        tensorkiln.compile(proto(), target="generic", tuning=x)
        for x in (None, tmp_path / "model.tuning")
    )
    assert tuned.report.tuning_hits > 0 == tuned.report.tuning_misses
    assert plain._instance.bundle.files != tuned._instance.bundle.files
    assert tuned(X, True)["y"].tolist() == (-PRODUCT).tolist()
