"""`torch.compile(backend="tensorkiln")`. A graph that is left to PyTorch fails its test."""

from functools import partial

import pytest
import torch
from torch import nn, randn
from torch.nn import functional as F

import tensorkiln
from tensorkiln.adapters import torch_graph
from tests.cuda.emulation import has_card
from tests.pytorch.modules import small_cnn

pytestmark = pytest.mark.filterwarnings("error:tensorkiln leaves")
compiled = partial(torch.compile, backend="tensorkiln")
assert_same = partial(torch.testing.assert_close, atol=1e-4, rtol=1e-4, check_stride=True)


@pytest.fixture
def builds(monkeypatch):
    def noting(*arguments, **options):
        models.append(tensorkiln.compile(*arguments, **options))
        return models[-1]

    models = []
    monkeypatch.setattr(torch_graph, "compile", noting)
    return models


def test_one_build_follows_sizes_and_every_change_of_a_weight(builds):
    cnn = small_cnn().to(memory_format=torch.channels_last)
    (stem, _, head), fast = cnn.members, compiled(cnn, dynamic=True)
    for batch, change in [
        (2, lambda: None),
        (5, lambda: stem[1].running_mean.add_(1)),
        (3, lambda: stem[0].weight.data[1, 1, 1].mul_(50)),
        (2, lambda: setattr(head[3], "weight", nn.Parameter(randn(10, 16)))),
    ]:
        change()
        assert_same(fast(images := randn(batch, 3, 40, 40)), cnn(images))
    assert len(builds) == 1 and builds[0].report.weight_bytes < 1000


def test_frozen_weights_are_packed_until_they_are_seen_to_change(builds):
    layers, x = [nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 8)) for _ in range(2)], randn(3, 64)
    first, second = (compiled(each, options={"freeze_params": True}) for each in layers)
    for _ in range(2):
        assert_same(first(x), layers[0](x))
    assert [len(each.inputs) for each in builds] == [1]
    for _ in range(2):
        layers[0][1].bias += 1
        assert_same(first(x), layers[0](x))
    assert_same(second(x), layers[1](x))
    assert [len(each.inputs) for each in builds] == [1, 2, 5]


def test_views_and_strides_are_those_of_pytorch():
    clear = torch.compiler.disable(lambda part: part.zero_())

    def function(x, image):
        hidden = x * 2
        clear(hidden[:, :2])
        turned = (hidden + 1).t()
        return (
            x[0],
            turned,
            hidden.t() * 3,
            F.relu(image),
            x.t().as_strided((2, 2), (1, 2), 1) + 0,
            x.shape[0],
        )

    x, image = randn(3, 4), randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_same(results := compiled(function)(x, image), function(x, image))
    assert results[0].data_ptr() == x.data_ptr()
    results[1].t().resize_(99)


def test_inputs_with_gaps_repeats_and_lazy_signs():
    for x in (
        randn(8)[::2],
        randn(1).expand(4),
        torch.randn(4, dtype=torch.cfloat).conj().imag,
        torch.randn(4, dtype=torch.cfloat).conj(),
    ):
        assert_same(compiled(lambda x: x + 1)(x), x + 1)


def test_changes_in_place_reach_the_caller():
    def step(cache, at, new):
        cache.index_copy_(0, at, F.relu(new, inplace=True))
        return cache.sum(0)

    ours, theirs = (
        [torch.zeros(4, 2), torch.tensor([1]), torch.tensor([[-1.0, 2]])] for _ in range(2)
    )
    assert_same((compiled(step)(*ours), ours), (step(*theirs), theirs))


def test_numbers_that_change_between_calls():
    def function(x, count, factor):
        return x[:count] * factor + count, count + x.shape[0]

    for size, count, factor in [(5, 2, 0.5), (6, 3, 0.25), (9, 7, 3.5), (4, -1, 2.0)]:
        assert_same(compiled(function)(x := randn(size), count, factor), function(x, count, factor))


def test_random_numbers_follow_the_seed_and_differ_between_graphs():
    def noise(x):
        first = torch.randn_like(x)
        torch._dynamo.graph_break()
        return torch.stack([first, torch.randn_like(x), F.dropout(x + 1)])

    fast, x, draws = compiled(noise), torch.zeros(64), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        draws.append(fast(x))
    assert (
        torch.equal(draws[0], draws[2]) and len(torch.cat([*draws[:2], fast(x)]).unique(dim=0)) == 9
    )


def test_autocast_and_half_floats():
    module, ids = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 4)), torch.tensor([[1, 2]])
    with torch.autocast("cpu"):
        assert_same(compiled(module, mode="reduce-overhead")(ids), module(ids), atol=0.03)
    assert_same(compiled(module.bfloat16())(ids), module(ids), atol=0.03)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_that_pytorch_takes_without_gradients(norm_first):
    layer = nn.TransformerEncoderLayer(
        16, 2, 24, activation="gelu", batch_first=True, norm_first=norm_first
    ).eval()

    def function(x, padding):
        return layer(x), layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x, padding)

    given = randn(2, 5, 16), torch.arange(5) > torch.tensor([[4], [2]])
    assert_same(compiled(function)(*given), function(*given))


def test_assertions_and_bad_indices_raise():
    def checked_log(x, at):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x.log().gather(0, at)

    for x, at, message in [
        (-1.0, 0, "x must be positive"),
        (1.0, -1, "outside an axis.*input 'at'"),
    ]:
        with pytest.raises(tensorkiln.Error, match=message):
            compiled(checked_log)(torch.tensor([x]), torch.tensor([at]))


def test_what_we_cannot_take_runs_in_pytorch_with_one_warning():
    linear, x = nn.Linear(3, 3), randn(3, 3)

    def factors(x):
        return torch.linalg.qr(x + 1).R

    for function, reason in [
        (linear, "needs gradients"),
        (factors, r"linalg_qr at .*test_backend.py:\d+"),
    ]:
        with torch.enable_grad(), pytest.warns(UserWarning, match=reason) as caught:
            results = [compiled(function)(x) for _ in range(3)]
            assert_same(results[2], expected := function(x))
        assert results[2].requires_grad == expected.requires_grad
        assert sum("tensorkiln" in str(each.message) for each in caught) == 1
    with torch.enable_grad():
        assert_same(compiled(torch.no_grad()(lambda x: linear(x)))(x), linear(x))
    with pytest.raises(Exception, match="no option 'thread'"):
        compiled(lambda x: -x, options={"thread": 1})(x)


@pytest.mark.cuda
@pytest.mark.skipif(not has_card(), reason="PyTorch needs a real card")
def test_tensors_on_a_gpu_go_to_the_target_for_it(builds):
    cnn, images = small_cnn(), randn(2, 3, 40, 40)
    expected = cnn(images).cuda()
    assert_same(compiled(cnn.cuda())(images.cuda()), expected)
    assert builds[0].target.startswith("cuda")
