"""Where each optional pass fires, where it must not, and that the results are ONNX Runtime's."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorkiln
from tensorkiln import ops, passes
from tensorkiln.graph import PassContext, RuleLog, interpret, verify
from tests.kernels.test_windows import conv
from tests.random_cnns import RandomCnn
from tests.support import Net, assert_close, calls, normal, onnx_runtime, sparingly

ON_GRAPHS = [each for each in passes.ALL.values() if each is not passes.remove_reshapes]
BEFORE_PACKING = ON_GRAPHS[: ON_GRAPHS.index(passes.expand_conv_transpose)]
SCALES = np.float32([1, 2, 3, 4])


def optimised(net, *outputs, through=BEFORE_PACKING, tolerance=1e-5):
    """How often each op is left. The interpreter checks the graph after every pass."""
    proto = net.model(*outputs)
    graph, expected = tensorkiln.from_onnx(proto), onnx_runtime(proto, net.feeds)
    for each in through:
        verify(graph := each(graph))
        assert_close(interpret(graph, [*net.feeds.values()]), expected, tolerance)
    return Counter(node.op.name for node in graph.nodes)


def image(net, channels=4):
    return net.input(normal(2, channels, 4, 4))


def batch_norm(net, x, scales=SCALES):
    return net.BatchNormalization(x, scales, *normal(2, 4), SCALES)


@pytest.mark.parametrize("seed", sparingly(range(500, 540), lambda seed: seed < 512))
def test_every_pass_keeps_the_meaning_of_a_convolutional_network(seed):
    case = RandomCnn(seed, symbolic=seed % 2)
    optimised(case.net, *case.outputs, through=ON_GRAPHS, tolerance=1e-4)


@pytest.mark.parametrize("strides", [(1, 1), (1, 2), (2, 2)])
def test_the_interpreter_knows_winograd(strides):
    net, x = Net(), normal(1, 200, 13 * strides[0], 18 * strides[1])
    y = conv(net, net.input(x), 200, 200, (3, 3), pads=[1] * 4, strides=strides)
    assert optimised(net, y, through=[*BEFORE_PACKING, passes.winograd])["winograd_conv"] == 1


@pytest.mark.parametrize(
    ("channels", "side", "attributes"),
    [(3, 32, {}), (256, 3, {}), (64, 32, {"strides": [3, 3]}), (64, 32, {"dilations": [2, 2]})],
)
def test_winograd_is_left_out_where_it_cannot_win(channels, side, attributes):
    net = Net()
    y = conv(net, net.input(normal(1, channels, side, side)), channels, 64, (3, 3), **attributes)
    assert optimised(net, y, through=[*BEFORE_PACKING, passes.winograd])["conv"] == 1


class TestFoldScaleAxis:
    @pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
    @pytest.mark.parametrize("group", [1, 2, 4])
    def test_both_ways_into_every_convolution(self, operator, group):
        net = Net()
        x = net.Relu(batch_norm(net, image(net)))
        y = net.node(operator, x, normal(4, 4 // group, 2, 2), normal(4), group=group, pads=[1] * 4)
        left = optimised(net, batch_norm(net, y, -SCALES))
        assert (left["mul"], left["add"]) == (0, 2)

    def test_both_ways_into_a_dense_product(self):
        net = Net()
        y = net.MatMul(net.Div(net.input(normal(3, 4, 4)), SCALES), normal(4, 4))
        left = optimised(net, net.Mul(net.Relu(net.Add(y, normal(4))), SCALES))
        assert left["mul"] + left["div"] == 0

    @pytest.mark.parametrize("scale", [-1.0, np.float32([1, -2, 3, 4]).reshape(4, 1, 1)])
    def test_only_a_positive_scale_crosses_relu_or_a_max_pool(self, scale):
        for cross in (
            lambda net, x: net.Relu(x),
            lambda net, x: net.MaxPool(x, kernel_shape=[2, 2]),
        ):
            net = Net()
            after = net.Mul(cross(net, conv(net, image(net), 4, 4, (1, 1))), scale)
            before = conv(net, cross(net, net.Mul(image(net), scale)), 4, 4, (2, 2))
            assert optimised(net, after, before)["mul"] == 2

    @pytest.mark.parametrize("shape", [(4,), (4, 1), (4, 4, 1), (2, 1, 1, 1)])
    def test_a_scale_along_another_axis_stays(self, shape):
        net = Net()
        y = conv(net, net.Mul(image(net), normal(*shape)), 4, 4, (1, 1))
        assert optimised(net, net.Mul(y, normal(*shape)))["mul"] == 2

    def test_a_shared_weight_is_scaled_for_one_user_only(self):
        net = Net()
        weight = net.constant(normal(4, 4, 2, 2))
        plain, scaled = (net.Conv(image(net), weight) for _ in range(2))
        assert optimised(net, plain, batch_norm(net, scaled))["mul"] == 0

    def test_a_product_with_another_user_is_not_computed_twice(self):
        net = Net()
        y = conv(net, image(net), 4, 4, (2, 2))
        left = optimised(net, y, batch_norm(net, y))
        assert (left["conv"], left["mul"]) == (1, 1)

    @pytest.mark.parametrize("extreme", [1e-38, 1e37, np.inf, np.nan])
    def test_a_scale_that_could_spoil_the_weights_stays(self, extreme):
        net = Net()
        y = net.MatMul(net.input(normal(3, 4) / 1e3), normal(4, 4) * 1e3)
        assert optimised(net, net.Mul(y, np.float32([1, 1, 1, extreme])))["mul"] == 1

    def test_a_scale_of_zero_does_not_cross_a_shift(self):
        net = Net()
        x = net.Add(net.Mul(net.input(normal(3, 4)), SCALES - 1), normal(4))
        assert optimised(net, net.MatMul(x, normal(4, 4)))["mul"] == 1

    def test_rounding_by_a_large_shift_survives(self):
        net = Net()
        y = net.Add(net.MatMul(net.input(normal(3, 4)), normal(4, 4)), 1.5 * 2**23)
        assert optimised(net, net.Sub(y, 1.5 * 2**23))["sub"] == 1

    @pytest.mark.thorough
    def test_a_long_chain_of_scales_needs_no_recursion(self):
        net = Net()
        y = net.MatMul(net.input(normal(3, 70)), normal(70, 70))
        for _ in range(400):
            y = net.Mul(y, -1.0)
        assert optimised(net, y)["mul"] == 0


class TestCombineParallel:
    def test_projections_are_one_product_that_attention_reads_in_place(self):
        net = Net()
        x = net.input(normal(2, 7, 24), shape=["batch", "length", 24])
        heads = []
        for seed, order in enumerate([[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]]):
            y = net.Add(net.MatMul(x, normal(24, 40, seed=seed) / 5), normal(40, seed=seed))
            heads.append(net.Transpose(net.Reshape(y, [0, 0, 2, 20]), perm=order))
        model = net.check(net.MatMul(net.Softmax(net.MatMul(*heads[:2])), heads[2]))
        assert [ops[0] for ops in calls(model)] == ["dense", "batch_matmul"]

    def test_branches_keep_their_own_numbers_and_are_read_in_place(self):
        net = Net()
        x, outputs = image(net), []
        for width, slope in [(3, 0.1), (17, 0.2), (8, 0.1)]:
            y = net.LeakyRelu(conv(net, x, 4, width, (1, 1)), alpha=slope)
            outputs.append(conv(net, y, width, 5, (2, width % 3 + 1)))
        assert [ops.count("conv") for ops in calls(net.check(*outputs))] == [1] * 4

    def test_neighbours_in_a_concatenation_are_written_as_one(self):
        net = Net()
        x = image(net)
        a, b, c = (net.Relu(conv(net, x, 4, width, (1, 1))) for width in (3, 5, 7))
        model = net.check(net.Concat(b, a, net.Neg(x), c, axis=1))
        assert sum("conv" in ops for ops in calls(model)) == 2

    def test_batched_products_of_one_left_operand(self):
        net = Net()
        x = net.input(normal(2, 5, 6))
        a, b = net.MatMul(x, normal(2, 6, 3)), net.MatMul(x, net.input(normal(2, 6, 9)))
        model = net.check(net.ReduceMax(a, [-1]), net.ReduceSum(b, [1]))
        assert sum("batch_matmul" in ops for ops in calls(model)) == 1

    @pytest.mark.parametrize(
        "second",
        [
            lambda net, x: net.Relu(conv(net, x, 4, 3, (3, 3), pads=[1] * 4, dilations=[1, 2])),
            lambda net, x: net.Relu(conv(net, x, 4, 3, (3, 3))),
            lambda net, x: net.Relu(conv(net, x, 4, 6, (3, 3), 2, pads=[1] * 4)),
            lambda net, x: net.Tanh(conv(net, x, 4, 3, (3, 3), pads=[1] * 4)),
            lambda net, x: net.Relu(conv(net, net.Neg(x), 4, 3, (3, 3), pads=[1] * 4)),
        ],
    )
    def test_other_windows_groups_tails_or_data_stay_apart(self, second):
        net = Net()
        x = image(net)
        branches = net.Relu(conv(net, x, 4, 5, (3, 3), pads=[1] * 4)), second(net, x)
        assert optimised(net, *(net.MaxPool(y, kernel_shape=[1, 2]) for y in branches))["conv"] == 2

    def test_a_weight_computed_from_a_sibling_makes_no_cycle(self):
        net = Net()
        x = net.input(normal(4, 4))
        first = net.Transpose(net.MatMul(x, normal(4, 4)))
        assert optimised(net, net.Softmax(net.MatMul(x, first)))["dense"] == 2

    def test_results_that_would_have_to_be_copied_out_stay_apart(self):
        net = Net()
        x = net.input(normal(5, 4))
        assert optimised(net, *(net.MatMul(x, normal(4, n)) for n in (3, 6)))["dense"] == 2


class TestLayout:
    def test_transposes_are_left_at_the_edges_and_fused_there(self):
        net = Net()
        x = net.HardSwish(conv(net, image(net), 4, 16, (3, 3), pads=[1] * 4))
        gate = net.Sigmoid(conv(net, net.GlobalAveragePool(x), 16, 16, (1, 1)))
        y = net.Resize(net.Mul(x, gate), None, np.float32([1, 1, 2, 2]), mode="linear")
        y = net.Pad(net.Slice(y, [1], [7], [2]), [0, 0, 0, 1, 0, 0, 0, 1], mode="reflect")
        y = net.Concat(net.MaxPool(y, kernel_shape=[1, 1]), net.Softmax(y, axis=1), axis=1)
        y = net.Relu(conv(net, net.InstanceNormalization(y, *normal(2, 32)), 32, 4, (2, 2)))
        assert optimised(net, y)["transpose"] == 2
        assert all(calls(net.check(y)))

    @pytest.mark.parametrize("axis", range(4))
    def test_an_axis_follows_the_transpose(self, axis):
        net = Net()
        y = conv(net, net.input(normal(4, 4, 4, 4)), 4, 4, (1, 1))
        users = [net.ArgMax(y, axis=axis), net.CumSum(y, np.int64(axis)), net.Flatten(y, axis=axis)]
        optimised(net, *users, net.Gather(y, [3, 0], axis=axis), net.Gather(y, 2, axis=axis))

    def test_a_real_transpose_stays(self):
        net = Net()
        y = conv(net, image(net), 4, 4, (1, 1))
        mixed = net.Add(y, net.Transpose(y, perm=[0, 3, 1, 2]))
        optimised(net, mixed, net.Sub(image(net), y))
        graph = passes.simplify(passes.layout(tensorkiln.from_onnx(net.model(mixed))))
        total, _ = ops.behind_views(graph.outputs[0])
        (first, views), (second, other_views) = map(ops.behind_views, total.operands)
        assert total.op == ops.Map("add") and first is second and views != other_views


class TestSimplify:
    def test_zero_padding_joins_a_convolution_or_a_sum(self):
        net = Net()
        x = net.Pad(image(net), [0, 0, 1, 0, 0, 0, 2, 1])
        pool = net.AveragePool(x, kernel_shape=[2, 2], pads=[1, 0, 0, 0], count_include_pad=0)
        assert optimised(net, conv(net, x, 4, 4, (3, 3), pads=[1] * 4), pool)["pad"] == 0

    def test_zeros_are_data_to_a_pool(self):
        net = Net()
        low = net.Pad(net.input(-np.ones((1, 1, 2, 2), "f")), [0, 0, 1, 1, 0, 0, 1, 1])
        ones = net.Pad(net.input(np.ones((1, 1, 2, 2), "f")), [0, 0, 0, 0, 0, 0, 1, 1])
        pools = (
            net.MaxPool(low, kernel_shape=[2, 2], strides=[2, 2]),
            net.AveragePool(ones, kernel_shape=[2, 2]),
        )
        assert [x.ravel().tolist() for x in net.run(*pools)] == [[0] * 4, [1, 0.5, 0.5, 0.25]]

    @pytest.mark.parametrize(
        ("pads", "fill"),
        [
            ([0, 0, 1, 1, 0, 0, 1, 1], 1.0),
            ([0, 0, -1, 0, 0, 0, 1, 0], 0.0),
            ([1, 0, 0, 0] * 2, 0.0),
        ],
    )
    def test_other_padding_stays(self, pads, fill):
        net = Net()
        y = conv(net, net.Pad(image(net), pads, fill), 4, 4, (3, 3), pads=[1] * 4)
        assert optimised(net, y)["pad"]

    @pytest.mark.parametrize(
        ("data", "middle", "end", "casts"),
        [
            (np.float32([0.1, -3]), 11, 1, 0),
            (np.int8([-1, 100]), 7, 2, 1),
            (np.float64([0.1]), 1, 11, 2),
            (np.int64([2**53 + 1]), 11, 7, 2),
            (np.int32([-1]), 12, 7, 2),
        ],
    )
    def test_only_a_cast_that_loses_nothing_is_skipped(self, data, middle, end, casts):
        net = Net()
        y = net.Cast(net.Cast(net.input(data), to=middle), to=end)
        assert optimised(net, y, tolerance=0)["cast"] == casts

    def test_repeats_and_inverses_cancel_but_the_sign_of_zero_counts(self):
        net = Net()
        x = net.input(np.float32([-0.0, -2, 3]))
        left = optimised(net, net.Relu(net.Relu(net.Neg(net.Neg(net.Sub(x, 0.0))))))
        assert (left["max"], left["neg"], left["sub"]) == (1, 0, 0)
        assert optimised(net, net.Add(x, 0.0), net.Max(net.Relu(x), 1.0)) >= Counter(add=1, max=2)

    def test_slices_merge(self):
        net = Net()
        y = net.Slice(net.Slice(net.input(normal(20)), [17], [2], [0], [-2]), [1], [7], [0], [3])
        assert optimised(net, y)["slice"] == 1

    @pytest.mark.parametrize("seed", range(600, 610))
    def test_rules_that_claim_to_be_exact_keep_every_bit(self, seed):
        case = RandomCnn(seed)
        graph = tensorkiln.from_onnx(case.net.model(*case.outputs))
        feeds = [*case.net.feeds.values()]
        log = RuleLog(frozenset(rule.name for rule in passes.RULES if not rule.exact))
        assert_close(
            interpret(passes.simplify(graph, PassContext(log)), feeds), interpret(graph, feeds), 0
        )


class TestConcatInPlace:
    def test_parts_are_written_where_they_belong(self):
        net = Net()
        x = image(net, 8)
        parts = [net.Relu(conv(net, x, 8, 5 * n, (n, n), pads=[n // 2] * 4)) for n in (1, 3, 5)]
        model = net.check(conv(net, net.Concat(*parts, axis=1), 45, 4, (1, 1)))
        assert [("conv" in ops, "insert" in ops) for ops in calls(model)] == [(True, True)] * 3 + [
            (True, False)
        ]

    @pytest.mark.parametrize("executor", ["aot", "graph", "vm"])
    def test_repeated_constant_and_shared_parts_arrive_on_every_call(self, executor):
        net = Net()
        a, b = (conv(net, image(net), 4, 3, (1, 1)) for _ in range(2))
        joined = net.Concat(a, normal(2, 2, 4, 4), a, b, axis=1)
        y = net.Add(conv(net, joined, 11, 11, (3, 3), pads=[1] * 4), joined)
        model = net.check(y, b, executor=executor)
        for _ in range(2):
            assert_close(model.run(net.feeds).values(), onnx_runtime(net.model(y, b), net.feeds))

    def test_a_part_may_be_a_replaceable_parameter(self):
        net = Net()
        token, y = net.constant(normal(1, 6)), net.MatMul(net.input(normal(3, 4)), normal(4, 6))
        model = net.check(net.Softmax(net.Concat(token, y, axis=0)), freeze_params=False)
        model.set_params({token: np.zeros((1, 6), "f")})
        assert_close([next(iter(model.run(net.feeds).values()))[0]], [np.full(6, 1 / 6)])


class TestControl:
    @pytest.fixture
    def net(self):
        net = Net()
        y = batch_norm(net, conv(net, net.Neg(net.Neg(image(net))), 4, 4, (2, 2)))
        net.proto = net.model(net.Sin(y))
        return net

    def test_the_listing_is_what_a_build_runs(self, net):
        stages = tensorkiln.compile(net.proto).report.stages
        listed = [name for name in passes.ALL if name != "chain_layers"]
        assert [name for name in stages if name in passes.ALL] == listed
        assert "chain_layers" in tensorkiln.compile(net.proto, goal="memory").report.stages

    @pytest.mark.parametrize(
        "names", [*([name] for name in passes.OPTIONAL), list(passes.OPTIONAL)], ids=str
    )
    def test_any_pass_can_be_turned_off(self, net, names):
        model = tensorkiln.compile(net.proto, disable=names)
        assert model.report.stages.keys().isdisjoint(names)
        assert_close(model.run(net.feeds).values(), onnx_runtime(net.proto, net.feeds))

    def test_the_report_counts_rules_and_one_can_be_turned_off(self, net):
        fired = tensorkiln.compile(net.proto).report.rules
        assert fired["cancel_inverses"] == fired["fold_scale_backward"] == 1
        model = tensorkiln.compile(net.proto, disable=["cancel_inverses"])
        assert "cancel_inverses" not in model.report.rules and "neg" in calls(model)[0]

    def test_the_rule_in_the_manual_works(self, tmp_path, monkeypatch):
        net, manual = Net(), Path(__file__).parents[2] / "docs" / "optimiser.md"
        monkeypatch.chdir(tmp_path)
        onnx.save(net.model(net.Log(net.Exp(net.input(np.float32([1000]))))), "model.onnx")
        exec(
            manual.read_text().split("```python")[-1].split("```")[0],
            names := {"tensorkiln": tensorkiln},
        )
        assert_close(names["model"].run(net.feeds).values(), [[1000.0]], 0)

    def test_a_rule_of_the_user_is_applied(self, net):
        @passes.rule(ops.Map, exact=False)
        def small_angles(value):
            return value.operands[0] if value.op.function == "sin" else None

        model = tensorkiln.compile(net.proto, rules=[small_angles])
        assert model.report.rules["small_angles"] == 1
        assert_close(map(np.sin, model.run(net.feeds).values()), onnx_runtime(net.proto, net.feeds))

    @pytest.mark.parametrize(
        ("options", "problem"),
        [
            ({"disable": ["fuse"]}, "'fuse' is a pass that every build needs"),
            ({"disable": ["fusion"]}, "'fusion' is no pass or rule"),
            (
                {"rules": [passes.rule(ops.Map)(lambda x: ops.compute("sigmoid", x))]},
                "'sigmoid'.*tanh",
            ),
            ({"rules": [passes.rule(ops.Map)(lambda x: ops.reduce("sum", x, [0]))]}, "'sum'.*add"),
            ({"rules": [passes.rule(ops.Map)(lambda x: ops.cumulate("sub", x, 0))]}, "'sub'.*add"),
            ({"disable": "layout"}, "list of names"),
            ({"rules": [print]}, "passes.rule"),
            ({"rules": [passes.RULES[0]], "disable": ["simplify"]}, "Leave that on"),
            ({"rules": [passes.rule(ops.Map)(lambda x: "x")]}, "must return"),
            ({"rules": [passes.rule(ops.Map)(lambda x: x)]}, "never stops"),
        ],
    )
    def test_mistakes_are_explained(self, net, options, problem):
        with pytest.raises(tensorkiln.Error, match=problem):
            tensorkiln.compile(net.proto, **options)


@pytest.mark.parametrize(("divisor", "divisions"), [(32**0.5, 0), (5.5, 1), (49.0, 1), (1e-39, 1)])
def test_scores_are_scaled_by_a_reciprocal_only_if_there_is_one(divisor, divisions):
    net = Net()
    q, k = (net.input(normal(2, 4, 4, seed=at) * np.float32(1e-3)) for at in range(2))
    assert optimised(net, net.Div(net.MatMul(q, k), divisor))["div"] == divisions
