"""Untidy files import as they are. Broken ones are refused with the cause."""

import mmap

import numpy as np
import onnx
import pytest
from onnx import helper

import tensorkiln
from tensorkiln import ops
from tensorkiln.graph import Constant
from tensorkiln.symbolic import symbol
from tensorkiln.workbench.demo_model import demo_model
from tests.support import Net, assert_close, normal, run

X, WEIGHT = normal(3, 40), normal(40, 50)


def product():
    net = Net()
    return net.model(net.Relu(net.MatMul(net.input(X, "x"), net.Add(WEIGHT, normal(50)))))


def check_product(source):
    assert_close(
        run(tensorkiln.compile(source), {"x": X}), [np.maximum(X @ (WEIGHT + normal(50)), 0)]
    )


def save_external(folder):
    folder.mkdir(exist_ok=True)
    onnx.save(
        product(),
        folder / "m.onnx",
        save_as_external_data=True,
        location="m.data",
        size_threshold=0,
    )
    return folder / "m.onnx"


def refusal(source, **options):
    with pytest.raises(tensorkiln.Error) as caught:
        tensorkiln.compile(source, **options)
    return str(caught.value)


def test_a_path_bytes_and_a_proto_are_all_models(tmp_path):
    path = tmp_path / "modèle 1.bin"
    path.write_bytes(product().SerializeToString())
    for source in (path, str(path), path.read_bytes(), product()):
        check_product(source)


def test_large_weights_are_views_of_the_file(tmp_path):
    net = Net()
    in_node = net.Constant(value=onnx.numpy_helper.from_array(WEIGHT + 1))
    onnx.save(net.model(net.constant(WEIGHT), in_node), tmp_path / "m.onnx")
    for output, expected in zip(
        tensorkiln.from_onnx(tmp_path / "m.onnx").outputs, [WEIGHT, WEIGHT + 1]
    ):
        owner = array = output.op.load()
        while isinstance(owner, np.ndarray):
            owner = owner.base
        assert isinstance(owner.obj, mmap.mmap) and np.array_equal(array, expected)


def test_external_weights_are_found_through_the_links_of_a_cache(tmp_path):
    save_external(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name, blob in (("m.onnx", "1a"), ("m.data", "2b")):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    check_product(tmp_path / "snapshot" / "m.onnx")


def test_weights_beyond_two_gigabytes_into_a_file(tmp_path):
    proto = onnx.load(save_external(tmp_path), load_external_data=False)
    data, far = (tmp_path / "m.data").read_bytes(), 5 << 30
    with (tmp_path / "m.data").open("wb") as file:
        file.seek(far)
        file.write(data)
    for entry in (x for tensor in proto.graph.initializer for x in tensor.external_data):
        entry.value = str(int(entry.value) + far) if entry.key == "offset" else entry.value
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    check_product(tmp_path / "m.onnx")


def test_external_weights_that_are_missing_short_or_elsewhere(tmp_path):
    path = save_external(tmp_path / "model")
    assert "Pass the model's path" in refusal(path.read_bytes())
    data = path.with_suffix(".data")
    data.write_bytes(data.read_bytes()[:-8])
    assert "Is the file complete?" in refusal(path)
    data.rename(tmp_path / "m.data")
    assert "cannot read the weights file 'm.data'" in refusal(path)
    data.symlink_to("../m.data")
    assert "outside the model's folder" in refusal(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an ONNX model"),
        (b"hello, world\n", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04....", "ZIP archive"),
        (b"\x1c\0\0\0TFL3", "TFLite"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    assert message in refusal(tmp_path / "m.onnx") and "m.onnx" in refusal(tmp_path / "m.onnx")


def test_a_missing_file_a_folder_and_a_wrong_type(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.onnx")
    assert "folder" in refusal(tmp_path)
    assert "not int" in refusal(7)


def test_a_file_cut_off_anywhere_is_refused():
    data = product().SerializeToString()
    for length in [*range(0, len(data), 97), *range(len(data) - 80, len(data))]:
        with pytest.raises(tensorkiln.Error):
            tensorkiln.from_onnx(data[:length])


@pytest.mark.thorough
def test_damaged_bytes_raise_nothing_but_our_errors():
    net = Net()
    x = net.Reshape(net.input(normal(2, 6), shape=["n", 6]), [0, 2, -1])
    x = net.Softmax(net.MatMul(net.Transpose(x, perm=[0, 2, 1]), normal(2, 2)), axis=1)
    data = net.model(
        net.Cast(net.Gather(net.Slice(x, [0], [2], [1]), [1], axis=2), to=7)
    ).SerializeToString()
    random, refused = np.random.default_rng(0), 0
    for _ in range(3000):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.integers(256)
        try:
            str(tensorkiln.from_onnx(bytes(damaged)))
        except tensorkiln.Error:
            refused += 1
    assert refused > 1500


def test_all_that_is_unsupported_is_listed_at_once_with_its_nodes():
    net = Net()
    x = net.Relu(net.StringNormalizer(net.Odd(net.Odd(net.input(X)))), alpha=1.0)
    x = net.Gelu(net.node("Mystery", x, domain="com.example"), domain="com.microsoft")
    proto = net.model(x)
    proto.opset_import[-1].version = 2
    assert refusal(proto).splitlines()[1:-1] == [
        "  attribute 'alpha' of Relu, of this type and at opset 18: node 't3_0'",
        "  operator Odd: nodes 't0_0', 't1_0'",
        "  operator StringNormalizer (it looks inside strings): node 't2_0'",
        "  operator com.example.Mystery: node 't4_0'",
        "  opset 2 (supported: com.microsoft up to 1): node 't5_0'",
    ]


@pytest.mark.parametrize(("opset", "operator"), [(6, "Add"), (30, "Add"), (2**40, "Max")])
def test_an_opset_whose_meaning_is_unknown_is_refused(opset, operator):
    net = Net(opset)
    assert f"opset {opset} (supported: 7 to 29)" in refusal(
        net.model(net.node(operator, net.input(X), X))
    )


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda net, x: net.Celu(x, x), "Celu node 't0_0': it has 2 inputs"),
        (lambda net, x: net.Softmax(x, axis=1.5), "attribute 'axis' of Softmax"),
        (lambda net, x: net.Relu(x, x), "it has 2 inputs"),
        (lambda net, x: net.Add(None, x), "input 0 (a) is missing"),
        (lambda net, x: net.Concat(x, x), "attribute 'axis' is missing"),
        (lambda net, x: net.Softmax(x, axis=2), "axis 2 does not exist"),
        (lambda net, x: net.Add(x, normal(7)), "cannot broadcast"),
        (lambda net, x: net.Add(x, np.int64(1)), "float32 and int64"),
        (lambda net, x: net.MatMul(x, x), "cannot multiply [3, 40] by [3, 40]"),
        (lambda net, x: net.Reshape(x, [7, -1]), "cannot reshape [3, 40] to [7, -1]"),
        (lambda net, x: net.Cast(x, to=8), "or written as strings"),
        (lambda net, x: net.Gather(WEIGHT, [40]), "index 40 is outside"),
        (lambda net, x: net.Relu("nowhere"), "'nowhere' is used, but nothing defines it"),
        (lambda net, x: net.Relu(net.Relu("t1_0")), "depends on its own output"),
        (lambda net, x: net.Expand(x, [2**40, 2**40, 1, 1]), "no machine can hold"),
    ],
)
def test_a_wrong_node_is_named(write, message):
    net = Net()
    assert message in refusal(net.model(write(net, net.input(X))))


def test_unsorted_nodes_a_new_ir_and_stale_declarations_do_not_matter():
    proto = product()
    proto.graph.node.reverse()
    proto.ir_version = 99
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info("t2_0", 1, ["foo", 1]))
    proto.graph.value_info.append(helper.make_tensor_value_info("t1_0", 7, [9]))
    proto.graph.input.append(helper.make_tensor_value_info("c0", 1, WEIGHT.shape))
    check_product(proto)
    with pytest.raises(tensorkiln.Error, match="there is no input 'c0'"):
        tensorkiln.compile(proto).run({"x": X, "c0": WEIGHT})


def test_initializers_may_be_inputs_at_ir_3_and_may_be_sparse():
    net = Net(8)
    proto = net.model(net.Add(net.Mul(net.input(X), X), "sparse"))
    proto.ir_version = 3
    proto.graph.input.append(helper.make_tensor_value_info("c0", 1, X.shape))
    values = onnx.numpy_helper.from_array(np.float32([5, 6]), "sparse")
    places = onnx.numpy_helper.from_array(np.int64([[0, 1], [2, 39]]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, X.shape))
    dense = np.zeros_like(X)
    dense[0, 1], dense[2, 39] = 5, 6
    assert_close(tensorkiln.compile(proto)(X).values(), [X * X + dense])
    assert_close(tensorkiln.compile(proto, constants={"c0": -X})(X).values(), [dense - X * X])


def test_a_branch_may_read_a_node_that_comes_later_in_the_file():
    net = Net()
    negated = net.Neg(net.input(X))
    proto = net.model(net.branch(net.input(np.array(True)), lambda: [negated], lambda: ["x0"]))
    proto.graph.node.reverse()
    assert_close(tensorkiln.compile(proto)(X, True).values(), [-X])


def test_shape_arithmetic_leaves_no_nodes():
    graph = tensorkiln.from_onnx(demo_model())
    assert graph.outputs[0].shape == (symbol("batch"), 64, 128) and not graph.is_static
    assert not any(isinstance(node.op, ops.Dims | ops.Concat) for node in graph.nodes)
    assert tensorkiln.from_onnx(demo_model(), shapes={"input_ids": (3, 64)}).is_static


def test_unnamed_sizes_are_independent_and_fixed_ones_can_be_overridden():
    net = Net()
    a, b = net.input(normal(2, 4), "a", [-1, 4]), net.input(normal(5, 3), "b", ["None", 9])
    proto = net.model(net.Neg(a), net.Neg(b))
    assert_close(
        run(tensorkiln.compile(proto, shapes={"b": ("m", 3)}), net.feeds),
        [-normal(2, 4), -normal(5, 3)],
    )
    model = tensorkiln.compile(proto, dims={"a_0": 2}, shapes={"b": (5, 3)})
    assert_close(run(model, net.feeds), [-normal(2, 4), -normal(5, 3)])


def test_sizes_that_the_model_cannot_take_are_refused_either_way():
    net = Net()
    x = net.input(normal(4), shape=["n"])
    proto = net.model(net.Add(x, net.Slice(normal(8), [0], net.Shape(x))))
    for source in (proto, tensorkiln.from_onnx(proto)):
        assert "Add node 't2_0': cannot broadcast" in refusal(source, dims={"n": 9})


def test_an_input_that_decides_a_rank_has_to_be_made_constant():
    net = Net()
    proto = net.model(net.Reshape(net.input(X, "x"), net.input([4, -1], "shape", ["rank"])))
    assert "decides a rank" in refusal(proto) and "`constants`" in refusal(proto)
    assert tensorkiln.compile(proto, constants={"shape": [4, -1]})(X)["t0_0"].shape == (4, 30)
    proto = net.model(net.ReduceSum("x", "shape"))
    assert "depends on input 'shape'" in refusal(proto) and "`constants`" in refusal(proto)


def test_freezing_an_input_of_a_graph_lets_it_fold():
    net = Net()
    graph = tensorkiln.from_onnx(net.model(net.Exp(net.input(X, "x", ["n", 40]))))
    frozen = tensorkiln.passes.dynamic_to_static(graph.freeze({"x": X}))
    assert frozen.is_static and not frozen.inputs and isinstance(frozen.outputs[0].op, Constant)
    assert_close(run(tensorkiln.compile(graph, constants={"x": X}), {}), [np.exp(X)])
