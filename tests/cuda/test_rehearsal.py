import os
import subprocess
import sys

import pytest

from bench.gpu.__main__ import JOBS, PREPARING_SECONDS, TIMING_SECONDS
from tests.cuda.emulation import HERE

SANITIZER = """#!/bin/sh
tool=$2; shift 6
"$@" && [ $tool != racecheck ]
"""


@pytest.mark.frameworks
def test_the_command_for_a_card_goes_through_and_reports_a_failure(emulator, tmp_path):
    """The stand-in for compute-sanitizer runs the tests, and then finds a race."""
    (tmp_path / "compute-sanitizer").write_text(SANITIZER)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    command = [sys.executable, "-m", "bench.gpu", "--rehearse", "--logs", tmp_path]
    path = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "HF_HUB_OFFLINE": "1",
        "LD_LIBRARY_PATH": "",
    }
    done = subprocess.run(
        command, cwd=HERE.parents[1], env=os.environ | path, capture_output=True, text=True
    )
    failed = [line.split(":")[0] for line in done.stdout.splitlines() if "FAILED" in line]
    assert failed == ["racecheck"] and done.returncode == 1, done.stdout
    assert done.stdout.count(" against ") == 8 + 2 + 3
    assert PREPARING_SECONDS + len(JOBS) * TIMING_SECONDS < 590
