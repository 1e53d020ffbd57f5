import gc
import pickle
import subprocess

import numpy as np
import pytest

import tensorkiln
from tensorkiln import ops
from tensorkiln.graph import interpret
from tensorkiln.offload import Backend, CCode, Handle
from tensorkiln.targets import find_target
from tensorkiln.toolchain import find_compiler
from tests.random_graphs import RandomGraph
from tests.support import Net, assert_close, calls, normal, onnx_runtime, run


class InPython(Backend):
    """Takes the named operations, and notes the regions that it gets."""

    name = "python"

    def __init__(self, *names):
        self.names, self.regions = names, []

    def claims(self, node):
        return node.op.name in self.names

    def compile(self, region):
        self.regions.append(sorted(node.op.name for node in region.nodes if node.operands))
        return lambda *inputs: interpret(region, inputs)


def checked(net, outputs, **options):
    model = tensorkiln.compile(proto := net.model(*outputs), **options)
    assert_close(run(model, net.feeds), onnx_runtime(proto, net.feeds))
    return model


def test_regions_are_as_large_as_they_can_be_without_a_cycle():
    net, backend = Net(), InPython("sin", "cos", "add", "sub")
    x, y = net.input(normal(5)), net.input(normal(5, seed=1))
    first = net.Cos(net.Sin(x))
    late = net.Sub(net.Add(first, net.Tanh(first)), net.Sin(y))
    model = checked(net, [late, first], offload=[backend], executor="vm")
    assert sorted(backend.regions) == [["add", "sin", "sub"], ["cos", "sin"]]
    assert [each.backend for each in model.report.kernels] == ["python", None, "python"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.thorough
def test_any_choice_of_nodes_keeps_the_result(seed):
    case, backend = RandomGraph(seed), InPython("add", "mul", "transpose", "reduce", "dense")
    model = tensorkiln.compile(case.net.model(*case.outputs), offload=backend, executor="vm")
    assert backend.regions
    assert_close(run(model, case.net.feeds), case.expected, 1e-3)


class Negating(Backend):
    def claims(self, node):
        return node.op == ops.Map("neg")

    def compile(self, region):
        loop = f"for (int i = 0; i < {region.inputs[0].type.size}; i++) y_0[i] = x_0[i] * w_0[0];"
        return CCode(
            f"if (isnan(x_0[0])) return 1;\n{loop}", [np.float32([-1])], headers=["math.h"]
        )


@pytest.mark.parametrize("executor", ["aot", "graph", "vm"])
def test_c_from_a_back_end_is_saved_with_the_model_and_can_fail(tmp_path, executor):
    net = Net()
    result = net.Exp(net.Neg(net.Tanh(net.input(normal(3, 5)))))
    checked(net, [result], offload=[Negating()], executor=executor).save(tmp_path)
    with pytest.raises(tensorkiln.Error, match="back end external failed in Neg node"):
        tensorkiln.load(tmp_path)(np.full((3, 5), np.nan, "f"))


class Counting(Negating):
    """Adds how often it has run to each element. Its handle is the count."""

    takes_symbolic_sizes = True
    handle = Handle("handle = calloc(1, sizeof(int));", 'free(handle), puts("freed"), fflush(0);')

    def compile(self, region):
        loop = "for (int i = 0; i < n_0; i++) y_0[i] = *(int *)handle - x_0[i];"
        needs = {"headers": ["stdio.h", "stdlib.h"], "sizes": [region.inputs[0].type.size]}
        return CCode(f"++*(int *)handle;\n{loop}", handle=self.handle, **needs)


@pytest.mark.parametrize(("executor", "dims"), [("aot", {}), ("vm", {"n": (1, 9)})])
def test_regions_take_open_sizes_and_share_a_handle(executor, dims, capfd):
    net = Net()
    y = net.Neg(net.Abs(net.Neg(net.input(normal(2, 3), shape=["n", 3]))))
    model = tensorkiln.compile(net.model(y), offload=Counting(), executor=executor, dims=dims)
    for count, x in [(1, normal(2, 3)), (3, normal(7, 3))]:
        assert_close(model(x).values(), [count + 1 - np.abs(count - x)])
    del model
    gc.collect()
    assert capfd.readouterr().out == "freed\n"


def spelt_out_norm(net, x, is_centred):
    x = net.Sub(x, net.ReduceMean(x, [-1])) if is_centred else x
    return net.Div(x, net.Sqrt(net.Add(net.ReduceMean(net.Pow(x, 2.0), [-1]), 1e-3)))


@pytest.mark.thorough
def test_a_back_end_sees_layers_however_they_were_spelt_and_no_look_alikes():
    net, backend = Net(23), InPython("softmax", "norm", "attention")
    q, k, v, mask = (net.input(normal(1, 2, 5, 5, seed=at)) for at in range(4))
    scores, weights = net.MatMul(q, k), net.Exp(net.Sub(v, net.ReduceMax(v, [1])))
    layers = [
        net.Attention(k, q, v, net.input(np.tri(5, k=-1, dtype=bool))),
        net.MatMul(net.Softmax(net.Add(net.Div(scores, 3.0), mask)), v),
        net.Softmax(q, axis=2),
        net.LayerNormalization(k, normal(5), normal(5)),
        net.RMSNormalization(k, normal(5)),
        spelt_out_norm(net, v, True),
        spelt_out_norm(net, mask, False),
    ]
    look_alikes = [
        net.Div(weights, net.ReduceSum(weights, [2])),
        net.Div(q, net.Sqrt(net.Add(net.ReduceMean(net.Mul(v, v), [-1]), 1e-3))),
    ]
    checked(net, layers + look_alikes, offload=backend, executor="vm")
    assert sorted(backend.regions) == [["attention"]] * 2 + [["norm"]] * 4 + [["softmax"]]


def test_a_library_given_by_its_path_is_found_again_when_the_model_runs(tmp_path):
    path = tmp_path / "far away" / "libtwice.so.3"
    path.parent.mkdir()
    (tmp_path / "twice.c").write_text("float twice(float x) { return 2 * x; }")
    build = ["-shared", "-fPIC", f"-Wl,-soname,{path.name}", "twice.c", "-o", path]
    subprocess.run(
        [*find_compiler(find_target("native")).command, *build], cwd=tmp_path, check=True
    )
    body = "extern float twice(float);\ny_0[0] = x_0[0] - twice(x_0[0]);"
    backend, net = InPython("neg"), Net()
    backend.compile = lambda region: CCode(body, libraries=[str(path)])
    checked(net, [net.Neg(net.input(normal(1)))], offload=[backend]).save(tmp_path / "saved")
    path.unlink()
    gc.collect()
    with pytest.raises(tensorkiln.Error, match=r"libtwice\.so\.3.*Install"):
        tensorkiln.load(tmp_path / "saved")(normal(1))


def with_unknown_operators(shape=None):
    net = Net()
    x = net.MatMul(net.input(normal(4, 6), shape=shape), normal(6, 3))
    x = net.CDist(x, normal(4, 3), domain="com.microsoft", metric="sqeuclidean")
    x = net.Inverse(x, domain="com.microsoft")
    return net, [net.Tanh(x)]


def test_onnx_runtime_runs_just_what_we_lack_and_only_on_request(tmp_path):
    net, outputs = with_unknown_operators()
    model = checked(net, outputs, offload=["onnxruntime"], executor="vm")
    lacking = ["com.microsoft.CDist", "com.microsoft.Inverse"]
    assert calls(model) == [["dense"], lacking, ["tanh"]]
    assert [each.backend for each in model.report.kernels] == [None, "onnxruntime", None]
    for attempt, message in [
        (lambda: tensorkiln.compile(net.model(*outputs)), "com.microsoft.Inverse"),
        (lambda: checked(net, outputs, offload="onnxruntime"), "executor vm"),
        (lambda: checked(*with_unknown_operators(["n", 6]), offload="onnxruntime"), "fixed sizes"),
        (lambda: checked(net, [net.Frobnicate(*outputs)], offload="onnxruntime"), "either"),
        (lambda: checked(net, outputs, offload="cudnn"), "no back end 'cudnn'"),
        (lambda: model.save(tmp_path), "cannot be saved"),
        (lambda: pickle.dumps(model), "cannot be pickled"),
    ]:
        with pytest.raises(tensorkiln.Error, match=message):
            attempt()


def test_a_callable_that_returns_the_wrong_type_is_refused():
    backend, net = InPython("sin"), Net()
    backend.compile = lambda region: lambda x: [x[:1]]
    with pytest.raises(tensorkiln.Error, match=r"must return \['float32\[5\]'\]"):
        checked(net, [net.Sin(net.input(normal(5)))], offload=[backend], executor="vm")


@pytest.mark.toolchains
def test_a_batch_of_rows_is_one_gemm(tmp_path):
    net = Net()
    result = net.MatMul(net.input(normal(4, 128, 768)), normal(768, 768))
    model = checked(net, [result], offload=["cblas"])
    assert [(each.backend, each.ops) for each in model.report.kernels] == [("cblas", ("dense",))]
    model.save(tmp_path)
    (line,) = (x for x in (tmp_path / "model.c").read_text().splitlines() if "gemm(101" in x)
    assert "512, 768, 768" in line and " i " not in line


@pytest.mark.toolchains
def test_cblas_takes_any_sizes():
    net = Net()
    a, b = net.input(normal(2, 3, 4)), net.input(normal(2, 4, 5))
    y = net.MatMul(net.MatMul(a, b), normal(5, 1))
    net.make_symbolic()
    model = checked(net, [y], offload="cblas")
    assert [x.backend for x in model.report.kernels] == ["cblas"] * 2
    for batch, m, k in [(3, 7, 9), (1, 1, 1), (2, 3, 0), (0, 2, 2)]:
        a, b = normal(batch, m, k), normal(batch, k, 5)
        assert_close(model(a, b).values(), [a @ b @ normal(5, 1)])


@pytest.mark.toolchains
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cblas_takes_batches_and_chains(dtype):
    net = Net()
    q, k, v = (net.input(normal(2, 3, 7, 7, seed=at, dtype=dtype)) for at in range(3))
    scores = net.MatMul(net.MatMul(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), v), q)
    result = net.MatMul(net.Relu(scores), normal(7, 5, dtype=dtype))
    model = checked(net, [result, scores], offload=["cblas"])
    assert [len(x.ops) for x in model.report.kernels if x.backend] == [3, 1]
    with pytest.raises(tensorkiln.Error, match="nothing_like_it"):
        checked(net, [result], offload=["cblas:nothing_like_it"])
