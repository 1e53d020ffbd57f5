import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_runs_outside_the_checkout(tmp_path, way):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def call(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    call(sys.executable, "-m", "venv", "env")
    pip, source = tmp_path / "env/bin/pip", f"git+{CHECKOUT.as_uri()}"
    if way == "wheel":
        call(pip, "wheel", "--no-deps", CHECKOUT)
        (source,) = tmp_path.glob("*.whl")
    call(pip, "install", source)
    assert "of the NumPy interpreter" in call(tmp_path / "env/bin/tensorkiln", "demo")
