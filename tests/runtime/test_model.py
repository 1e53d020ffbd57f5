import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkiln
from tensorkiln.workbench.demo_model import VOCABULARY, demo_inputs, demo_model
from tests.support import Net, assert_close, normal, onnx_runtime

IDS, MASK = demo_inputs().values()


@pytest.fixture(scope="module")
def model():
    return tensorkiln.compile(demo_model(), dims={"batch": 1}, threads=2)


def test_inputs_go_by_name_or_position_as_arrays_or_lists(model):
    (expected,) = onnx_runtime(demo_model(), demo_inputs())
    strided = np.repeat(IDS, 2, axis=1)[:, ::2]
    for outputs in (
        model.run(demo_inputs()),
        model(IDS, attention_mask=MASK),
        model(strided, MASK.tolist()),
    ):
        assert_close([outputs["hidden"]], [expected])


def test_inputs_are_not_changed_and_outputs_are_not_reused(model):
    ids = IDS.copy()
    ids.flags.writeable = False
    first = model(ids, MASK)["hidden"]
    kept = first.copy()
    assert not np.array_equal(model(ids[:, ::-1], MASK)["hidden"], kept)
    assert np.array_equal(first, kept) and np.array_equal(ids, IDS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model(IDS), "'attention_mask' is missing. The model takes input_ids: int64"),
        (lambda model: model(IDS, mask=MASK), "there is no input 'mask'"),
        (lambda model: model(IDS, MASK, MASK), "3 inputs were given"),
        (lambda model: model(IDS, input_ids=IDS), "both by position and by name"),
        (lambda model: model.run([IDS, MASK]), "pass a dict"),
        (lambda model: model(IDS.astype(np.int32), MASK), "must be int64, not int32"),
        (lambda model: model((IDS + 0.5).tolist(), MASK), "must be int64, not float64"),
        (lambda model: model(IDS[0], MASK), r"must have shape \[1, 64\], not \[64\]"),
        (lambda model: model([[1], [1, 2]], MASK), "is not an array"),
        (lambda model: model(IDS * 0 + VOCABULARY, MASK), "axis of size 1000.*input 'input_ids'"),
        (lambda model: model(IDS * 0 - VOCABULARY - 1, MASK), "axis of size 1000"),
        (lambda model: model(IDS + 2**40, MASK), "axis of size 1000"),
    ],
)
def test_wrong_inputs_are_explained_and_leave_the_model_usable(model, call, message):
    before = model(IDS, MASK)["hidden"]
    with pytest.raises(tensorkiln.Error, match=message):
        call(model)
    assert np.array_equal(model(IDS, MASK)["hidden"], before)


def test_integer_division_by_zero_is_an_error():
    net = Net()
    model = tensorkiln.compile(net.model(net.Div(net.input([4, 2], "a"), net.input([1, 1], "b"))))
    with pytest.raises(tensorkiln.Error, match=r"Div node .* divisor is zero.* input 'b'"):
        model([4, 2], [1, 0])


def test_many_callers_at_once(model):
    batches = [np.roll(IDS, shift) for shift in range(24)]
    alone = [model(ids, MASK)["hidden"] for ids in batches]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda ids: model(ids, MASK)["hidden"], batches))
    assert np.array_equal(alone, together)


def test_the_report_describes_the_build(model):
    report = json.loads(model.report.to_json())
    assert 0 < report["workspace_bytes"] <= report["live_peak_bytes"]
    assert report["weight_bytes"] > 4 * VOCABULARY * 128
    assert {"import", "fuse", "c_compiler"} <= report["stages"].keys()
    assert sum("dense" in kernel["ops"] for kernel in report["kernels"]) == 8
    assert [(x.name, x.dtype, x.shape) for x in model.outputs] == [
        ("hidden", np.float32, (1, 64, 128))
    ]


def test_a_kernel_key_ignores_names_and_values_but_not_sizes():
    def key(name, seed, rows):
        net = Net()
        y = net.Mul(
            net.MatMul(net.input(normal(rows, 8), name), normal(8, 8, seed=seed)), 2.5 + seed
        )
        return tensorkiln.compile(net.model(y)).report.kernels[0].key

    assert key("a", 0, 3) == key("b", 1, 3) != key("a", 0, 4)


def test_any_text_can_name_a_tensor():
    names = [
        "a.1",
        "a_1",
        "A_1",
        "x:0",
        "7",
        "int",
        "self",
        "名前",
        '*/ "\\??/\n#error $x',
        "errno",
        "_",
    ]
    net = Net()
    outputs = [
        net.Gather(net.input(np.float32([at]), name), net.input([0], f"{name}i"))
        for at, name in enumerate(names)
    ]
    for node, name in zip(net.nodes, names):
        node.name = name
    model = tensorkiln.compile(net.model(*outputs, *names))
    assert [y.item() for y in model(**net.feeds).values()] == [*range(len(names))] * 2
    with pytest.raises(tensorkiln.Error, match="名前"):
        model(**net.feeds | {"名前i": [1]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "gpu"}, "no target 'gpu'. Choose from: native"),
        ({"threads": 0}, "threads must be"),
        ({"name": "my-model"}, "C name"),
        ({"executor": "jit"}, "no executor 'jit'"),
        ({"dims": [1]}, "must be a dict"),
        ({"constants": {"input_ids": IDS + 0.5}}, "fit int64"),
    ],
)
def test_wrong_options_are_explained(options, message):
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.compile(demo_model(), **{"dims": {"batch": 1}} | options)
