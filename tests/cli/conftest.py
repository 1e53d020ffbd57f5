import shlex
import sys

import numpy as np
import onnx
import pytest

from tensorkiln.cli import main
from tensorkiln.workbench.demo_model import demo_inputs, demo_model


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds a model and its inputs. Gives what it printed."""
    monkeypatch.chdir(tmp_path)
    onnx.save(demo_model(), "net.onnx")
    np.savez("inputs.npz", **demo_inputs())
    for name, array in demo_inputs().items():
        np.save(name, array)

    def call(line, status=0):
        monkeypatch.setattr(sys, "argv", ["tensorkiln", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.out + printed.err if status else printed.out

    return call
