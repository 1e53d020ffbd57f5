import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorkiln
from tensorkiln.emit.names import model_name
from tensorkiln.workbench.demo_model import LENGTH, demo_model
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


@pytest.mark.parametrize(
    "flags", [[], pytest.param(["-O1", "-fsanitize=thread"], marks=pytest.mark.toolchains)], ids=str
)
def test_a_server_shares_workers_stops_a_run_and_gives_a_seed(tmp_path, flags):
    net, weight = Net(), normal(128, 128) / 12
    body = net.subgraph(3, lambda _, going, x: [going, net.MatMul(x, weight)])
    net.RandomUniform(shape=[1])
    net.Loop(net.input(1, "trips"), None, net.input(weight, "x"), body=body)
    net.nodes[0].output[0], net.nodes[1].output[0] = "noise", "y"
    tensorkiln.compile(net.model("y", "noise"), embed_weights=True).save(tmp_path)
    source = Path(__file__).with_name("server.c")
    program = build(
        tmp_path, *flags, source, "-I.", "model.c" if flags else tmp_path / "libmodel.so"
    )
    prefix = ["setarch", "-R"] if flags else []
    printed = np.frombuffer(subprocess.check_output([*prefix, program], timeout=100), np.float32)
    assert_close([printed[:-1].reshape(128, 128)], [weight @ weight])
    assert printed[-1] == tensorkiln.load(tmp_path, seed=7)(2, weight)["noise"]


@pytest.mark.parametrize("stem", ["stdint", "Math", "pthread_mutex", "tk", "sem", "3 * é", "-o"])
def test_any_file_name_gives_c_that_builds_with_its_folder_on_the_path(tmp_path, stem):
    net = Net()
    onnx.save(net.model(net.RandomNormalLike(net.input(normal(3)))), tmp_path / f"{stem}.onnx")
    model = tensorkiln.compile(tmp_path / f"{stem}.onnx", library="source")
    model.save(tmp_path)
    others = "-include", "semaphore.h", "-D_GNU_SOURCE"
    command = ["cc", "-fsyntax-only", "-Werror", "-I.", *others, f"{model.name}.c"]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_no_header_that_the_source_reaches_can_be_a_models_name(tmp_path):
    net = Net()
    x = net.input(normal(3), shape=["n"])
    tensorkiln.compile(net.model(net.Neg(net.RandomNormalLike(x))), library="source").save(tmp_path)
    text = subprocess.check_output(["cc", "-E", "-dI", "model.c"], cwd=tmp_path, text=True)
    headers = set(re.findall(r"#\s*include(?:_next)? <([a-z][a-z0-9_]*)\.h>", text))
    endings = set(re.findall(r"\bmodel(_\w+)", (tmp_path / "model.h").read_text()))
    stems = set(re.findall(rf"\b(?!model|own_)([a-z]\w*)(?:{'|'.join(endings)})\b", text))
    assert {"math", "tk"} < headers | stems
    assert {name for name in headers if model_name(name) == name} == set()
    assert {name for name in stems if model_name(name) == name} == set()
