"""`from_torch`. Eager PyTorch is the oracle."""

import json

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch._higher_order_ops import scan
from torch.export import Dim
from torch.nn import functional as F

import tensorkiln
from tensorkiln.frontends.pytorch.tensors import tensor_of
from tests.cli.conftest import cli  # noqa: F401
from tests.pytorch.modules import Calling, agree, check, small_cnn
from tests.support import assert_close, calls


def test_a_cnn_as_a_module_a_program_and_a_file(tmp_path):
    cnn, example = small_cnn(), randn(2, 3, 40, 40)
    program = torch.export.export(cnn, (example,), dynamic_shapes=[({0: Dim("n", max=8)},)])
    torch.export.save(program, tmp_path / "cnn.pt2")
    graph = tensorkiln.from_torch(cnn, example[:1], dynamic_shapes=[({0: "batch"},)])
    models = list(map(tensorkiln.compile, (graph, program, tmp_path / "cnn.pt2")))
    assert models[0].inputs[0].shape == ("batch", 3, 40, 40) and models[2].name == "cnn"
    assert len(calls(models[0])) == 5
    for model in models:
        for images in (randn(1, 3, 40, 40), randn(5, 40, 40, 3).permute(0, 3, 1, 2)):
            agree(model, cnn, images)
    with pytest.raises(tensorkiln.Error, match="from 0 to 8"):
        models[2](randn(9, 3, 40, 40))


def test_the_workbench_takes_a_file(request):
    command, layer = request.getfixturevalue("cli"), nn.Sequential(nn.Linear(3, 4), nn.Softmax(-1))
    torch.export.save(torch.export.export(layer, (randn(2, 3),)), "layer.pt2")
    assert json.loads(command("verify layer.pt2 --json"))["against"] == "torch"
    assert json.loads(command("verify layer.pt2 --tensor linear --json"))["matches"]
    assert "_softmax" in command("inspect layer.pt2") and "torch" in command(
        "bench layer.pt2 --against torch --seconds 0"
    )
    model = tensorkiln.compile("layer.pt2", freeze_params=False)
    model.set_params({"0.weight": np.zeros((4, 3), "f")})
    assert_close(model(randn(2, 3)).values(), [layer[0].bias.softmax(0).repeat(2, 1)])


def test_what_the_trace_assumed_of_sizes_is_checked(tmp_path):
    def halves(x):
        return x[: x.shape[0] // 2] if x.shape[0] % 2 == 0 else -x

    module, open_ = Calling(halves), [({0: Dim.DYNAMIC},)]
    torch.export.save(
        torch.export.export(module, (randn(8),), dynamic_shapes=open_), tmp_path / "a.pt2"
    )
    for source in (
        tensorkiln.from_torch(module, randn(8), dynamic_shapes=open_),
        tmp_path / "a.pt2",
    ):
        agree(model := tensorkiln.compile(source), module, randn(6))
        with pytest.raises(tensorkiln.Error, match="traced for other sizes"):
            model(randn(7))


def test_sizes_that_follow_from_each_other():
    n = Dim("n")
    sizes = [(randn(2 * at + 1), randn(3 * at)) for at in (3, 5)]
    model = check(lambda a, b: a[1::2] + b[::3], *sizes, axes=[{0: 2 * n + 1}, {0: 3 * n}])
    with pytest.raises(tensorkiln.Error, match="traced"):
        model(randn(7), randn(12))


def test_formulas_that_an_exporter_can_get_wrong():
    def formulas(x, logits, keep, target):
        spread = target[:, None].expand(-1, 4)
        return (
            F.scaled_dot_product_attention(x, x, x, keep[:, None] & keep),
            F.logsigmoid(logits),
            torch.logaddexp(logits, logits - 1),
            torch.zeros(3, 4).scatter_reduce(
                0, spread, x[0, 0, :5, :4], "mean", include_self=False
            ),
            F.avg_pool2d(x, 2, divisor_override=1),
            torch.arange(0, 1, 0.02),
            torch.linspace(4.3, 10**7 + 1, 13, dtype=torch.int64),
            torch.hamming_window(7) + torch.blackman_window(7, False),
            torch.log2(logits.abs()).ceil(),
        )

    given = torch.tensor([-120.0, -95, 8, 100]), torch.arange(10) > 1, torch.tensor([0, 0, 2, 2, 2])
    check(formulas, (randn(1, 2, 10, 8), *given))


def test_resizing_by_awkward_factors_at_any_size():
    def resized(x):
        forms = [("bilinear", 0.7), ("nearest", 1 / 3), ("nearest", 2), ("bicubic", 1.5)]
        return [F.interpolate(x, scale_factor=by, mode=mode) for mode, by in forms]

    check(resized, *((randn(1, 2, n, 12),) for n in (10, 90, 33)), axes=[{2: "height"}])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True, proj_size=3),
        lambda: nn.GRU(4, 5, bias=False),
        lambda: nn.RNN(4, 5, nonlinearity="relu"),
    ],
)
def test_recurrent_layers_take_any_length(make):
    examples = ((randn(*shape, 4),) for shape in [(1, 5), (3, 9), (2, 1)])
    check(lambda layer, x: layer(x), *examples, axes=[{0: "a", 1: "b"}], members=[layer := make()])
    agree(tensorkiln.compile(torch.export.export(layer, (x := randn(3, 2, 4),))), layer, x)


def test_embedding_bags_of_any_size():
    bags = [nn.EmbeddingBag(9, 4, mode=mode, padding_idx=2) for mode in ("sum", "mean", "max")]
    examples = [
        (torch.randint(9, (n,)), torch.tensor(starts))
        for n, starts in [(6, [0, 2, 5]), (9, [0, 0, 4, 9])]
    ]
    model = check(
        lambda *x: [bag(*x[3:]) for bag in x[:3]],
        *examples,
        axes=[{0: "ids"}, {0: "bags"}],
        members=bags,
    )
    with pytest.raises(tensorkiln.Error, match="outside an axis"):
        model([-1], [0])


def test_an_encoder_layer_with_padding():
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
    examples = ((randn(2, n, 16), torch.arange(n) >= torch.tensor([[n], [2]])) for n in (5, 8))
    check(
        lambda f, x, padding: f(x, src_key_padding_mask=padding),
        *examples,
        axes=[{1: "n"}] * 2,
        members=[layer],
    )


def test_branches_and_loops():
    def program(x, limit):
        y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * x.shape[0], (x,))
        _, grown = torch.while_loop(
            lambda n, _: n < limit, lambda n, z: (n + 1, z * 2 + y), (limit * 0, x.clone())
        )
        return grown, scan(lambda total, row: (total + row, total * row), torch.zeros(3), grown)

    examples = [
        (randn(n, 3) + shift, torch.tensor(trips))
        for n, shift, trips in [(4, 1, 3), (2, -2, 0), (7, -1, 1)]
    ]
    check(program, *examples, axes=[{0: "n"}, None])


def test_sizes_from_data():
    def program(x, counts):
        torch._check((first := counts[0].item()) >= 0)
        kept = x[x[:, 0] > 0]
        return (
            kept.sum(0),
            kept.nonzero(),
            x.repeat_interleave(counts, 0),
            torch.arange(first),
            x[first:],
            counts.unique(),
        )

    examples = [(randn(n, 3), torch.randint(4, (n,))) for n in (6, 9)]
    check(program, *examples, (-torch.ones(2, 3), torch.tensor([0, 0])), axes=[{0: "n"}] * 2)


def test_buffers_that_change_are_state():
    class Averaging(nn.Module):
        def __init__(self):
            super().__init__()
            self.count, self.last = nn.Buffer(torch.tensor(0)), nn.Buffer(torch.zeros(4, 3))

        def forward(self, x):
            self.last.index_copy_(0, (self.count % 4)[None], x[None])
            self.count += 1
            return self.last.sum(0) / self.count

    module = Averaging()
    model = tensorkiln.compile(tensorkiln.from_torch(module, randn(3)))
    for _ in range(6):
        agree(model, module, randn(3))
    model.reset()
    agree(model, Averaging(), randn(3))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_floats(dtype):
    module = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4)).to(
        dtype
    )
    x, out = randn(5, 8, dtype=dtype), torch.zeros(5, 4, dtype=dtype)
    model = tensorkiln.compile(tensorkiln.from_torch(module, x))
    torch.testing.assert_close(tensor_of(model(x)["output"]), module(x), atol=0.02, rtol=0.02)
    model.run({"input": x}, out={"output": out})
    torch.testing.assert_close(out, module(x), atol=0.02, rtol=0.02)


def test_complex_numbers_between_real_ones():
    def program(sound, x):
        spectrum = torch.stft(sound, 16, 4, window=torch.hann_window(16), return_complex=True)
        turns = torch.polar(torch.ones(4), torch.arange(4.0))
        return (
            spectrum.abs() ** 2,
            torch.fft.irfft(spectrum, dim=0),
            torch.view_as_real(torch.view_as_complex(x) * turns),
        )

    check(program, (randn(50), randn(3, 4, 2)), (randn(81), randn(3, 4, 2)), axes=[{0: "n"}, None])


def test_quantised_programs():
    import torch.ao.quantization.fx._decomposed

    def program(x, weights, scales):
        ops, byte = torch.ops.quantized_decomposed, (-128, 127, torch.int8)
        rounded = ops.dequantize_per_tensor(
            ops.quantize_per_tensor(x, 0.05, 3, *byte), 0.05, 3, *byte
        )
        product = F.linear(rounded, ops.dequantize_per_channel(weights, scales, None, 0, *byte))
        return product, torch.fake_quantize_per_tensor_affine(x, 0.1, 2, 0, 255)

    check(program, (randn(3, 8), torch.randint(-99, 99, (5, 8), dtype=torch.int8), torch.rand(5)))


def test_random_operators_have_their_distributions():
    def program(x):
        ones = torch.ones_like(x)
        draws = (
            torch.rand_like(x),
            torch.normal(ones, 2.0),
            torch.randint(3, 7, x.shape),
            torch.bernoulli(ones / 4),
        )
        weights = torch.tensor([1.0, 0, 3])
        return (
            *draws,
            torch.multinomial(weights, len(x), True),
            torch.multinomial(weights.repeat(len(x), 1), 1),
            torch.randperm(len(x)),
        )

    module, x = Calling(program), randn(20_000)
    model = tensorkiln.compile(tensorkiln.from_torch(module, x), seed=1)
    for ours, again, theirs in zip(model(x).values(), model(x).values(), module(x)):
        moments = [(each.mean(), each.std()) for each in (ours, theirs.numpy())]
        np.testing.assert_allclose(*moments, 0.05)
        assert (ours != again).any()


def test_what_cannot_be_compiled_gets_the_reason_and_the_line():
    x, linear = torch.ones(3, 3), nn.Linear(3, 3)
    for module, inputs, reason in [
        (
            Calling(lambda x: x if x.sum() > 0 else -x),
            x,
            r"exported at .*test_modules.py:\d+ .*data-dependent",
        ),
        (
            Calling(lambda x: torch.linalg.qr(x)),
            x,
            r"linalg_qr at .*modules.py:\d+ \(`return self.function.*other operators",
        ),
        (Calling(lambda x: x.add_(1) * 2), x, "changes its input 'inputs_0' in place"),
        (nn.Dropout(), x, "training mode"),
        (linear, x.clone().requires_grad_(), "needs gradients"),
        (linear, None, "example inputs"),
    ]:
        with pytest.raises(tensorkiln.Error, match=reason):
            tensorkiln.from_torch(module, inputs)
