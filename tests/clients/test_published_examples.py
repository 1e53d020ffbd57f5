"""The examples of ONNX Runtime's manual. `TENSORKILN_ORT_SOURCE` names a copy of its source."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.frameworks
EXAMPLES = Path(
    os.environ.get("TENSORKILN_ORT_SOURCE", "absent"), "docs/python/examples"
).absolute()
COMPILED = "convert_pipeline_vectorizer", "load_and_predict", "profiling", "train_convert_predict"
REFUSED = "backend", "common_errors", "metadata"
"""Their model takes 2 features and has weights for 4. ONNX Runtime does not notice."""


@pytest.mark.skipif(not EXAMPLES.is_dir(), reason="ONNX Runtime's source is not there")
@pytest.mark.parametrize("name", COMPILED + REFUSED)
def test_an_example_runs(name, tmp_path):
    command = [sys.executable, "-m", "tensorkiln.ort", EXAMPLES / f"plot_{name}.py"]
    environment = os.environ | {"MPLBACKEND": "agg"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout, done.stderr
    assert ("ONNX Runtime runs this model" in done.stderr) == (name in REFUSED)
