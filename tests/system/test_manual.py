"""Runs each page's Python, and its lines of shell that start with `tensorkiln`, in order."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tensorkiln.workbench.demo_model import demo_inputs, demo_model
from tests.tflite.test_files import small_model

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MARKS = {"frameworks.md": pytest.mark.frameworks, "README.md": ()}


def script_for(page):
    lines = ["import subprocess"]
    for language, code in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", page.read_text()):
        commands = re.findall(r"(?m)^tensorkiln .*", code.replace("\\\n", ""))
        calls = [
            f"subprocess.run({[sys.executable, '-m', *shlex.split(x)]}, check=True)"
            for x in commands
        ]
        lines += [code] if language == "python" else calls
    return "\n".join(lines) if lines[1:] else None


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(x, id=x.name, marks=MARKS.get(x.name, pytest.mark.thorough))
        for x in PAGES
        if script_for(x)
    ],
)
def test_the_examples_run(page, tmp_path):
    if "--files" not in (script := script_for(page)):
        onnx.save(demo_model(), tmp_path / "model.onnx")
        np.savez(tmp_path / "inputs.npz", **demo_inputs())
    flat, outputs = small_model()
    for name in re.findall(r"\w+\.tflite", script):
        (tmp_path / name).write_bytes(flat.finish(*outputs))
    (tmp_path / "page.py").write_text(script)
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles
        ]
