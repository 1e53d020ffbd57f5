import numpy as np
import pytest

import tensorkiln
from tests.support import assert_close

pytestmark = pytest.mark.frameworks


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield torch


def module_of(torch, forward, **members):
    module = type("Small", (torch.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(module, name, member)
    return module.eval()


def small_cnn(torch):
    nn = torch.nn
    block = nn.Sequential(
        nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True)
    )
    stem = nn.Sequential(
        nn.Conv2d(3, 16, 7, 2, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    )
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(16, 10))

    def forward(self, image):
        x = self.stem(image)
        x += self.block(x.clone())
        return self.head(x)

    model = module_of(torch, forward, stem=stem, block=block, head=head).train()
    model(torch.randn(4, 3, 40, 40) * 3 + 1)
    return model.eval()


def test_a_cnn_matches_as_a_module_a_program_and_a_file(torch, tmp_path):
    cnn, example = small_cnn(torch), torch.randn(2, 3, 40, 40)
    program = torch.export.export(
        cnn, (example,), dynamic_shapes=[{0: torch.export.Dim("n", max=8)}]
    )
    torch.export.save(program, tmp_path / "cnn.pt2")
    graph = tensorkiln.from_torch(cnn, example, dynamic_shapes={"image": {0: "batch"}})
    models = list(map(tensorkiln.compile, (graph, program, tmp_path / "cnn.pt2")))
    assert models[0].inputs[0].shape == ("batch", 3, 40, 40) and models[2].name == "cnn"
    for model in models:
        for images in (torch.randn(1, 3, 40, 40), torch.randn(5, 40, 40, 3).permute(0, 3, 1, 2)):
            assert_close(model(images).values(), [cnn(images)], 1e-4)
    with pytest.raises(tensorkiln.Error, match="from 0 to 8"):
        models[2](torch.randn(9, 3, 40, 40))


def test_a_hugging_face_encoder_matches_both_ways(torch):
    import transformers

    encoder = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def text(*shape):
        mask = (torch.arange(shape[1]) < shape[1] - 2).long().repeat(shape[0], 1)
        return {"input_ids": torch.randint(1000, 9000, shape), "attention_mask": mask}

    axes = {name: {0: "batch", 1: "seq"} for name in text(1, 3)}
    model = tensorkiln.compile(tensorkiln.from_torch(encoder, text(2, 12), dynamic_shapes=axes))
    compiled = torch.compile(encoder, backend="tensorkiln")
    for feeds in (text(1, 7), text(1, 50), text(1, 23)):
        results, expected = model.run(feeds), encoder(**feeds)
        assert list(results) == list(expected)
        assert_close(results.values(), expected.values(), 1e-4)
        assert_close([x.numpy() for x in compiled(**feeds).values()], expected.values(), 1e-4)


def test_torch_compile_follows_sizes_and_changed_weights(torch, monkeypatch):
    from tensorkiln.adapters import torch_backend

    builds, cnn = [], small_cnn(torch)
    monkeypatch.setattr(
        torch_backend, "compile", lambda *a, **b: builds.append(a) or tensorkiln.compile(*a, **b)
    )
    compiled = torch.compile(cnn, backend="tensorkiln", dynamic=True)

    def check(batch, build_count):
        images = torch.randn(batch, 3, 40, 40)
        assert_close([compiled(images).numpy()], [cnn(images)], 1e-4)
        assert len(builds) == build_count

    check(2, 1), check(5, 1)
    cnn.stem[1].running_mean[5] += 1
    check(2, 2)
    cnn.head[3].weight.data.mul_(2)
    check(2, 3)
    cnn.head[3].weight.data[1, 1] += 50
    check(2, 4), check(2, 4)


def test_what_cannot_be_compiled_gets_the_reason(torch):
    def counting(self, x):
        self.count += 1
        return x * self.count

    x, linear = torch.ones(2, 3), torch.nn.Linear(3, 3)
    for module, inputs, reason in [
        (module_of(torch, lambda _, x: x if x.sum() > 0 else -x), x, "cannot be exported.*data"),
        (module_of(torch, counting, count=torch.nn.Buffer(torch.zeros(1))), x, "'count' in place"),
        (module_of(torch, lambda _, x: x.add_(1) * 2), x, "'x' in place"),
        (torch.nn.Dropout(), x, "training mode"),
        (linear, x.clone().requires_grad_(), "needs gradients"),
        (linear, None, "example inputs"),
    ]:
        with pytest.raises(tensorkiln.Error, match=reason):
            tensorkiln.from_torch(module, inputs)
    with torch.enable_grad(), pytest.raises(tensorkiln.Error, match="no_grad"):
        torch.compile(linear, backend="tensorkiln")(x)


def test_tensors_are_read_and_written_in_place(torch):
    linear, x, y = torch.nn.Linear(3, 4), torch.randn(2, 3), torch.zeros(2, 4)
    model = tensorkiln.compile(tensorkiln.from_torch(linear, x))
    model.run({"input": x}, out={"output": y})
    np.testing.assert_allclose(y, linear(x), 1e-5)
    with pytest.raises(tensorkiln.Error, match="gradient"):
        model(x.requires_grad_())
