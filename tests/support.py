"""Writing small ONNX models, and holding compiled code against an oracle."""

import itertools
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tensorkiln
from tensorkiln.pipeline import build
from tensorkiln.targets import TARGETS, runs_here


def twin(name):
    return TARGETS[name].twin()


def here(name):
    """The target if this machine runs it, and else its twin."""
    return TARGETS[name] if runs_here(TARGETS[name]) else twin(name)


SIXTEEN_LANES = twin("x86-64-v4")

_HOSTS = [target for target in TARGETS.values() if runs_here(target) and not target.firmware]
_HOSTS[1:] = [target for target in _HOSTS[1:] if not target.extends]
_HAS_SIXTEEN_LANES = any(target.vector_bytes == SIXTEEN_LANES.vector_bytes for target in _HOSTS)
RUNNABLE = _HOSTS if _HAS_SIXTEEN_LANES else [*_HOSTS, SIXTEEN_LANES]
"""This machine's own target, and the others that it runs which do not just add instructions."""


def sparingly(cases, quick, ids=None):
    """Parameters of which those that are not `quick` run only in the thorough suite."""
    return [
        pytest.param(case, marks=() if quick(case) else pytest.mark.thorough, id=ids and ids(case))
        for case in cases
    ]


def is_usual(target):
    return target in (RUNNABLE[0], TARGETS["generic"])


on_every_target = pytest.mark.parametrize("target", sparingly(RUNNABLE, is_usual, lambda x: x.name))


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


class Net:
    """`net.Add(a, b)` adds a node. An operand is a name, None, or data for an initializer."""

    def __init__(self, opset=18):
        self.opset, self.numbers = opset, itertools.count()
        self.nodes, self.initializers, self.inputs, self.feeds = [], [], [], {}

    def input(self, data, name=None, shape=None):
        data, name = np.asarray(data), name or f"x{len(self.inputs)}"
        code = helper.np_dtype_to_tensor_dtype(data.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, code, shape or data.shape))
        self.feeds[name] = data
        return name

    def constant(self, data):
        if isinstance(data, float):
            data = np.float32(data)
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(data), name))
        return name

    def node(self, operator, *operands, results=None, **attributes):
        inputs = [
            x if isinstance(x, str) else "" if x is None else self.constant(x) for x in operands
        ]
        number = next(self.numbers)
        outputs = [f"t{number}_{at}" for at in range(results or 1)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs if results else outputs[0]

    def __getattr__(self, operator):
        return lambda *operands, **attributes: self.node(operator, *operands, **attributes)

    def make_symbolic(self, shared=True):
        """Equal sizes get one name. Unshared, each axis has its own, and even a 1 is symbolic."""
        for info in self.inputs:
            for axis, dim in enumerate(info.type.tensor_type.shape.dim):
                if not shared or dim.dim_value != 1:
                    dim.dim_param = f"n{dim.dim_value}" if shared else f"{info.name}_{axis}"

    def subgraph(self, input_count, write):
        """`write` takes the inputs' names and gives the outputs'. Its nodes may use outer names."""
        outer, self.nodes = self.nodes, []
        names = [f"in{next(self.numbers)}" for _ in range(input_count)]
        outputs = [self.Identity(name) for name in write(*names)]
        inner, self.nodes = self.nodes, outer
        infos = (
            [helper.make_empty_tensor_value_info(x) for x in side] for side in (names, outputs)
        )
        return helper.make_graph(inner, "inner", *infos)

    def branch(self, condition, then, otherwise, results=None):
        graphs = {"then_branch": self.subgraph(0, then), "else_branch": self.subgraph(0, otherwise)}
        return self.If(condition, results=results, **graphs)

    def model(self, *outputs):
        infos = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, infos, self.initializers)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(x, 1) for x in domains),
        ]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self, *outputs, **options):
        return run(compile_for(self.model(*outputs), **options), self.feeds)

    def check(self, *outputs, tolerance=1e-5, **options):
        """Compare with ONNX Runtime, and give the compiled model."""
        proto = self.model(*outputs)
        model = compile_for(proto, **options)
        assert_close(run(model, self.feeds), onnx_runtime(proto, self.feeds), tolerance)
        return model


def compile_for(proto, target=None, threads=2, **options):
    return tensorkiln.compile(proto, target=target or "native", threads=threads, **options)


def run(model, feeds):
    """The workspace starts as NaN, so a read of memory that was never written shows."""
    caller = model._instance.take()
    caller.context.workspace[:] = 0xFF
    model._instance.idle.append(caller)
    return list(model.run(feeds).values())


def onnx_runtime(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def assert_close(actual, expected, tolerance=1e-5):
    """Floats are compared relative to the largest finite magnitude, and all else exactly."""
    for at, (ours, theirs) in enumerate(zip(actual, map(np.asarray, expected), strict=True)):
        assert ours.shape == theirs.shape, f"output {at}"
        if theirs.dtype.kind == "f":
            assert ours.dtype.kind == "f", f"output {at}"
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, 0, tolerance * scale, err_msg=f"output {at}")
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=f"output {at}", strict=True)


def under_every_executor(proto, executors=("aot", "vm"), **options):
    """A function from inputs to results, which checks that the executors give the same bytes."""
    models = [
        tensorkiln.compile(proto, executor=each, threads=2, seed=1, **options) for each in executors
    ]
    assert len({tuple(kernel.key for kernel in model.report.kernels) for model in models}) == 1

    def call(*inputs):
        outcomes = [_outcome(model, inputs) for model in models]
        assert len({summary for summary, _ in outcomes}) == 1
        if isinstance(result := outcomes[0][1], Exception):
            raise result
        return result

    return call


def _outcome(model, inputs):
    try:
        results = run(model, dict(zip((info.name for info in model.inputs), inputs)))
    except tensorkiln.Error as error:
        return str(error), error
    return tuple((x.shape, x.tobytes()) for x in results), results


def calls(model):
    """For each kernel call, the operations in it that compute something."""
    views = {"reshape", "transpose", "broadcast", "slice"}
    return [[op for op in kernel.ops if op not in views] for kernel in model.report.kernels]


def add_rule(monkeypatch, name, rule):
    """Makes a portable pass end with this rule."""

    def changed(each):
        return replace(each, run=lambda graph, context: rule(each(graph, context)))

    chosen = [changed(each) if each.name == name else each for each in build.PORTABLE]
    monkeypatch.setattr(build, "PORTABLE", chosen)
