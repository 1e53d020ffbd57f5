"""Tree ensembles with every kind of test, against a walk in Python."""

import operator

import numpy as np
import pytest
from onnx import helper, numpy_helper

import tensorkiln
from tensorkiln.graph import interpret
from tests.support import Net, assert_close, on_every_target, run

ML = {"domain": "ai.onnx.ml"}
MODES = {x: getattr(operator, y) for x, y in zip(
    ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"), ("le", "lt", "ge", "gt", "eq", "ne")
)}  # fmt: skip
NUMBERS = np.float32([-np.inf, -1, -0.0, 0, 1e-45, 0.5, 1, 2, np.inf, np.nan])


class Grown:
    """Random trees whose nodes are listed in no order. A node is a dict."""

    def __init__(self, trees, depth, targets, each_tree_has_one=False, features=40):
        self.random, self.nodes, self.targets = np.random.default_rng(trees), [], targets
        self.features, self.has_one = features, each_tree_has_one
        self.roots = [self._grow(3 * tree, depth) for tree in range(trees)]
        self.random.shuffle(self.nodes)

    def _grow(self, tree, depth):
        pick = self.random.choice
        self.nodes.append(node := {"tree": tree, "id": len(self.nodes)})
        if not depth or self.random.random() < 0.25:
            own = [tree // 3 % self.targets] if self.has_one else pick(self.targets, 2)
            node["votes"] = [(int(x), float(pick(9) - 4)) for x in own]
            return node
        node |= {"mode": str(pick(list(MODES))), "split": float(pick(NUMBERS)), "nan": int(pick(2))}
        node["feature"] = int(pick([0, 1, 2, self.features - 1]))
        node["true"], node["false"] = (self._grow(tree, depth - 1) for _ in range(2))
        return node

    def rows(self, count):
        return self.random.choice(NUMBERS, (count, self.features))

    def attributes(self, voting="target"):
        votes = [(x["tree"], x["id"], *vote) for x in self.nodes for vote in x.get("votes", ())]
        listed = dict(
            zip((f"{voting}_{x}" for x in ("treeids", "nodeids", "ids", "weights")), zip(*votes))
        )
        fields = {"treeids": "tree", "nodeids": "id", "featureids": "feature"}
        fields["missing_value_tracks_true"] = "nan"
        listed |= {f"nodes_{a}": [x.get(b, 0) for x in self.nodes] for a, b in fields.items()}
        for way in ("true", "false"):
            listed[f"nodes_{way}nodeids"] = [x[way]["id"] if way in x else 0 for x in self.nodes]
        modes = [f"BRANCH_{x['mode']}" if "mode" in x else "LEAF" for x in self.nodes]
        splits = [x.get("split", 0.0) for x in self.nodes]
        return listed | {"nodes_modes": modes, "nodes_values": splits} | ML

    def scores(self, row, combine=sum):
        votes = []
        for node in self.roots:
            while "mode" in node:
                x = row[node["feature"]]
                holds = MODES[node["mode"]](x, node["split"]) or (node["nan"] and np.isnan(x))
                node = node["true" if holds else "false"]
            votes += node["votes"]
        return [combine([y for x, y in votes if x == at] or [0]) for at in range(self.targets)]


@on_every_target
def test_every_kind_of_test_at_every_kind_of_number(target):
    forests = (
        Grown(19, 12, 11),
        Grown(7, 3, 3, each_tree_has_one=True),
        Grown(1, 14, 1),
        Grown(2, 0, 2),
    )
    net, rows = Net(), forests[0].rows(141)
    x = net.input(rows, "x", ["n", 40])
    outputs = [net.TreeEnsembleRegressor(x, n_targets=y.targets, **y.attributes()) for y in forests]
    model = tensorkiln.compile(proto := net.model(*outputs), target=target, threads=2)
    expected = [np.float32(list(map(each.scores, rows))) for each in forests]
    for count in (141, 1, 0):
        assert_close(run(model, {"x": rows[:count]}), [each[:count] for each in expected], 0)
    assert_close(interpret(tensorkiln.from_onnx(proto), [rows]), expected, 0)


@pytest.mark.thorough
@pytest.mark.parametrize("has_one", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_other_aggregates(has_one, dtype):
    forest, net = Grown(5, 4, 7, has_one, features=3), Net()
    x = net.input(rows := forest.rows(9).astype(dtype))
    combining = {"MIN": min, "MAX": max, "AVERAGE": lambda votes: sum(votes) / 5}
    given = {"n_targets": 7, "base_values": [0.5] * 7, **forest.attributes()}
    outputs = [net.TreeEnsembleRegressor(x, aggregate_function=each, **given) for each in combining]
    expected = [
        np.float32([forest.scores(row, each) for row in rows]) for each in combining.values()
    ]
    assert_close(net.run(*outputs), [each + 0.5 for each in expected])


def stump(voting="target", **changes):
    listed = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [1, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        f"{voting}_treeids": [0, 0],
        f"{voting}_nodeids": [1, 2],
        f"{voting}_ids": [0, 0],
        f"{voting}_weights": [0.25, 0.75],
    }
    return listed | changes | ML


ROWS = np.float32([[9, -1], [9, 1]])


@pytest.mark.thorough
@pytest.mark.parametrize("transform", ["SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_transforms_match_onnx_runtime(transform):
    net = Net()
    votes = {"target_treeids": [0] * 4, "target_nodeids": [1, 1, 2, 2], "target_ids": [0, 1, 1, 2]}
    given = stump(**votes, target_weights=[0.2, 0.9, 0.6, 0.03], post_transform=transform)
    net.check(net.TreeEnsembleRegressor(net.input(ROWS), n_targets=3, **given))


@pytest.mark.thorough
def test_a_margin_is_one_even_if_no_leaf_is_negative():
    net, second = Net(), 1 / (1 + np.exp(0.5 - np.array([0.25, 0.75])))
    given = stump("class", classlabels_int64s=[5, 8], base_values=[-0.5], post_transform="LOGISTIC")
    outputs = net.TreeEnsembleClassifier(net.input(ROWS), results=2, **given)
    assert_close(net.run(*outputs), [[5, 8], np.stack([1 - second, second], 1)])


@pytest.mark.thorough
def test_sets_of_members_and_shared_leaves():
    net, tensor = Net(), numpy_helper.from_array
    y = net.TreeEnsemble(
        net.input(np.float64([[1], [2], [3], [7], [8], [np.nan]])),
        tree_roots=[0, 1],
        nodes_modes=tensor(np.uint8([6, 6])),
        nodes_featureids=[0, 0],
        nodes_splits=tensor(np.zeros(2)),
        membership_values=tensor(np.float64([1, 3, 8, np.nan, 7, np.nan])),
        nodes_missing_value_tracks_true=[0, 1],
        nodes_truenodeids=[0, 1],
        nodes_trueleafs=[1, 1],
        nodes_falsenodeids=[1, 2],
        nodes_falseleafs=[0, 1],
        leaf_targetids=[0, 1, 1],
        leaf_weights=tensor(np.float64([1, 10, 100])),
        n_targets=2,
        **ML,
    )
    proto = net.model(y)
    proto.opset_import[1].CopyFrom(helper.make_opsetid("ai.onnx.ml", 5))
    expected = [[1, 100], [0, 200], [1, 100], [0, 20], [1, 100], [0, 20]]
    assert_close(tensorkiln.compile(proto).run(net.feeds).values(), [np.float64(expected)])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [7, 0, 0]}, "a node that it does not have"),
        ({"nodes_nodeids": [0, 1, 1]}, "one twice"),
        ({"nodes_featureids": [2, 0, 0]}, "need 3 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "negative feature"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "unknown mode"),
        ({"target_ids": [0, 1]}, "not one of its 1"),
        ({"base_values": [1.0, 2.0]}, "2 base values"),
    ],
)
def test_a_broken_tree_is_refused(changes, message):
    net = Net()
    with pytest.raises(tensorkiln.Error, match=message):
        net.run(net.TreeEnsembleRegressor(net.input(ROWS), **stump(**changes)))
