import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from tensorkiln.tools.demo_model import LENGTH, demo_model
from tests.support import Net, assert_close, normal, onnx_runtime

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
EXAMPLE = Path(__file__).parents[2] / "examples" / "run_model.c"


def build(folder, *arguments):
    subprocess.run(["cc", *arguments, "-o", "program", "-lm", "-pthread"], cwd=folder, check=True)
    return folder / "program"


def test_the_example_runs_without_python(tmp_path):
    tensorkiln.compile(demo_model(), dims={"batch": 1}, name="demo").save(tmp_path / "m")
    program = build(tmp_path, *STRICT, EXAMPLE, "-Im", "-Lm", "-ldemo", f"-Wl,-rpath,{tmp_path}/m")
    command = [program, tmp_path / "m" / "demo.weights", "17", "4"]
    printed = np.loadtxt(subprocess.check_output([*command, "256"], text=True).splitlines())
    ids = np.pad([[17, 4, 256]], [(0, 0), (0, LENGTH - 3)])
    (hidden,) = onnx_runtime(demo_model(), {"input_ids": ids, "attention_mask": np.sign(ids)})
    assert_close([printed], [hidden[0, :3, :4]])
    failed = subprocess.run([*command, "1000"], capture_output=True, text=True)
    assert failed.returncode == 1 and "input 'input_ids'" in failed.stderr


def test_generic_output_is_strict_c99(tmp_path):
    tensorkiln.compile(demo_model(), dims={"batch": 1}, target="generic").save(tmp_path)
    subprocess.run(["cc", "-std=c99", *STRICT, "-O1", "-c", "model.c"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("target", ["generic", "native"])
def test_two_models_link_into_one_program_and_check_their_arguments(tmp_path, target):
    for name, factor in (("one", 1), ("two", 2)):
        net = Net()
        x = net.input(normal(64, 96), "x")
        net.Softmax(net.MatMul(x, np.eye(96, dtype="f") * factor))
        net.nodes[-1].output[0] = "y"
        model = tensorkiln.compile(net.model("y"), name=name, target=target)
        model.save(tmp_path / name)
    source = Path(__file__).with_name("two_models.c")
    libraries = ["one/one.c", "two/two.c"] if target == "generic" else [*tmp_path.glob("*/*.so")]
    program = build(tmp_path, source, "-Ione", "-Itwo", *libraries)
    printed = subprocess.check_output([program], cwd=tmp_path, text=True).split()
    assert_close([np.float64(printed)], [[np.e / (np.e + 95), np.e**2 / (np.e**2 + 95)]])
