"""The manual's examples are run, and what it shows of their output is checked."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorkiln
from tensorkiln.base import host
from tensorkiln.workbench.demo_model import demo_inputs, demo_model
from tests.cuda.emulation import has_card
from tests.tflite.test_files import small_model

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MARKS = {
    **dict.fromkeys(["pytorch.md", "tensorflow.md"], pytest.mark.frameworks),
    "gpu.md": pytest.mark.cuda,
}
WALKTHROUGH = ROOT / "docs" / "walkthrough.md"


def blocks(text, *languages):
    return re.findall(rf"(?ms)^```({'|'.join(languages)})\n(.*?)^```", text)


def sections(page):
    return re.split(r"(?m)^## ", page.read_text())


def script_for(page):
    """Its Python, and its lines of shell that start with `tensorkiln`, in order."""
    lines = ["import subprocess"]
    text = "".join(section for section in sections(page) if "```diff" not in section)
    for language, code in blocks(text, "python", "sh"):
        commands = re.findall(r"(?m)^tensorkiln .*", code.replace("\\\n", ""))
        calls = [
            f"subprocess.run({[sys.executable, '-m', *shlex.split(x)]}, check=True)"
            for x in commands
        ]
        lines += [code] if language == "python" else calls
    return "\n".join(lines) if lines[1:] else None


def assert_shown(code, output):
    lines = [line.strip() for line in output.splitlines()]
    for line in map(str.strip, code.splitlines()):
        assert line in ("", "...") or line in lines


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(x, id=x.name, marks=MARKS.get(x.name, pytest.mark.thorough))
        for x in PAGES
        if script_for(x) and x != WALKTHROUGH
    ],
)
def test_the_examples_run(page, tmp_path):
    if "--files" not in (script := script_for(page)):
        onnx.save(demo_model(), tmp_path / "model.onnx")
        np.savez(tmp_path / "inputs.npz", **demo_inputs())
    flat, outputs = small_model()
    for name in re.findall(r"\w+\.tflite", script):
        (tmp_path / name).write_bytes(flat.finish(*outputs))
    if page.name == "gpu.md" and not has_card():
        script = f"from tests.cuda.emulation import emulate\nemulate()\n{script}"
    (tmp_path / "page.py").write_text(script)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=environment, check=True)
    if page.name == "architecture.md":
        dumped = "\n".join(path.read_text() for path in (tmp_path / "ir").iterdir())
        for _, code in blocks(page.read_text(), "text", "c"):
            assert_shown(code, dumped)


@pytest.mark.models
def test_the_walkthrough_gives_what_it_shows(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output = ""
    for language, code in blocks(WALKTHROUGH.read_text(), "sh", "python", "c", "text")[1:]:
        if language == "c":
            (tmp_path / "similar.c").write_text(code)
        elif language == "text":
            assert_shown(code, output)
        else:
            command = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
            output = subprocess.check_output(
                [*command, code], cwd=tmp_path, env=environment, text=True
            )


@pytest.mark.thorough
def test_the_example_of_the_c_interface_builds(tmp_path):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
    tensorkiln.compile(onnx.parser.parse_model(text), name="model").save(tmp_path)
    ((_, code),) = blocks((ROOT / "docs" / "c-interface.md").read_text(), "c")
    weights = ", ".join(map(str, (tmp_path / "model.weights").read_bytes()))
    (tmp_path / "main.c").write_text(f"""{code}
        static _Alignas(8) const unsigned char weights[] = {{{weights}}};
        int main(void) {{ float x[2] = {{1}}, y[2]; return predict(weights, x, y) || y[0] != -1; }}
    """)
    command = "cc -O2 main.c model.c -lm -pthread -o main && ./main"
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)


def apply_change(diff, root):
    """Gives the files that it touched."""
    changes = re.findall(r"(?ms)^--- (\S+)\n(.*?)(?=^--- |\Z)", diff)
    for name, hunk in changes:
        path, lines = root / name, hunk.splitlines(keepends=True)
        old, new = ("".join(x[1:] for x in lines if x[0] != sign) for sign in "+-")
        before = path.read_text() if old else ""
        assert before.count(old) == 1
        path.write_text(before.replace(old, new))
    return {name for name, _ in changes}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "section",
    [x for x in sections(ROOT / "docs" / "extending.md") if "```diff" in x],
    ids=lambda section: section.partition(":")[0],
)
def test_an_extension_works_and_touches_as_many_files_as_it_says(section, tmp_path):
    if "x86" in section and host.architecture() != "x86_64":
        pytest.skip("the instruction is one of x86-64")
    shutil.copytree(ROOT / "src", tmp_path / "src")
    (_, diff), (_, program) = blocks(section, "diff", "python")

    def run():
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
        return subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment)

    assert run().returncode != 0
    count = ["no", "one", "two", "three"][len(apply_change(diff, tmp_path))]
    assert f": {count} file" in section.splitlines()[0]
    assert run().returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles
        ]
