"""Packages that import ONNX Runtime, with it and with ours: `python -m bench.clients [NAME ...]`.

Each turn launches Python anew. It times all up to the first result, and then further calls of the
package's own function, with the package's own settings.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np

from bench import models
from tensorkiln.measuring import machine

NAMES = "rapidocr", "magika", "fastembed", "optimum", "silero", "piper"
_START, _CALL = 1.0, 1.15
_PROGRAMS = Path(__file__).with_name("client_programs.py")
_FOR_OPTIMUM = "optimum==2.1.0", "optimum-onnx==0.1.0", "transformers==4.57.6"
_FOR_OPTIMUM += "huggingface-hub==0.36.2", "tokenizers==0.22.2"
"""It needs older packages than the rest do, so they get a folder of their own."""
_MINILM = "Xenova/all-MiniLM-L6-v2", "*.json", "onnx/model.onnx"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def _packages_of_optimum() -> Path:
    if not (folder := models.folder() / "optimum").exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        staged = tempfile.mkdtemp(dir=folder.parent)
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--target", staged, *_FOR_OPTIMUM], check=True)
        Path(staged).rename(folder)
    return folder


@cache
def _files_of(name: str) -> str:
    from huggingface_hub import hf_hub_download, snapshot_download

    if name == "piper":
        hf_hub_download("rhasspy/piper-voices", f"{_VOICE}.json")
        return hf_hub_download("rhasspy/piper-voices", _VOICE)
    needs_minilm = name in ("fastembed", "optimum")
    return snapshot_download(_MINILM[0], allow_patterns=_MINILM[1:]) if needs_minilm else ""


def launch(name: str, is_ours: bool, seconds: float = 0):
    """Gives the result, the seconds until then, and those of a further call."""
    paths = [str(_packages_of_optimum())] if name == "optimum" else []
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "HF_HUB_OFFLINE": "1",
        "USE_TF": "0",
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-P", *["-m", "tensorkiln.ort"] * is_ours, _PROGRAMS]
    with tempfile.TemporaryDirectory() as folder:
        command += [name, _files_of(name), str(seconds), report := Path(folder, "report")]
        start = time.time()
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert not done.returncode and "ONNX Runtime runs this" not in done.stderr, done.stderr
        result, first, call, has_compiled = pickle.loads(report.read_bytes())
    assert has_compiled == is_ours
    return result, first - start, call


def check(ours, theirs) -> None:
    for a, b in zip(map(np.asarray, ours), map(np.asarray, theirs), strict=True):
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, 0, 1e-2 * np.abs(b).max())
        else:
            np.testing.assert_array_equal(a, b)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--turns", type=int, default=7)
    options, has_missed = parser.parse_args(), False
    print(f"{machine.description()}\n")
    print("| package | second start, ms | ratio | a call, ms | ratio |\n" + "|---" * 5 + "|")
    for name in options.names:
        check(*(launch(name, is_ours)[0] for is_ours in (True, False)))
        turns = [[launch(name, x, 1)[1:] for x in (True, False)] for _ in range(options.turns)]
        cells = []
        for at, target in enumerate((_START, _CALL)):
            ratio = statistics.median(theirs[at] / ours[at] for ours, theirs in turns)
            cells.append(f"{statistics.median(ours[at] for ours, _ in turns) * 1e3:.4g}")
            cells.append(f"{ratio:.2f}" + " missed" * (ratio < target))
            has_missed |= ratio < target
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
