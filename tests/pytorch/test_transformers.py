"""Small models of the kinds that `transformers` has, with random weights."""

import pytest
import torch
import transformers

import tensorkiln
from tests.pytorch.modules import check
from tests.support import assert_close, calls

SMALL = {
    "vocab_size": 32,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}


def text(batch, length):
    return torch.randint(32, (batch, length)), (
        torch.arange(length) < length - length // 3
    ).long().repeat(batch, 1)


def test_an_encoder_keeps_its_names_and_fuses_as_from_onnx():
    encoder, names = (
        transformers.BertModel(transformers.BertConfig(**SMALL)).eval(),
        ["input_ids", "attention_mask"],
    )
    axes = {name: {0: "batch", 1: "seq"} for name in names}
    model = tensorkiln.compile(
        tensorkiln.from_torch(encoder, dict(zip(names, text(1, 12))), dynamic_shapes=axes)
    )
    assert [str(x) for x in model.inputs] == [f"{name}: int64[batch, seq]" for name in names]
    assert sum(ops.count("batch_matmul") == 2 for ops in calls(model)) == 2
    for given in (text(1, 1), text(3, 23)):
        results, expected = model(*given), encoder(*given)
        assert list(results) == list(expected)
        assert_close(results.values(), expected.values(), 1e-4)


def test_t5():
    config = transformers.T5Config(
        vocab_size=32, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2
    )
    examples = [(*text(2, n), text(2, m)[0]) for n, m in [(6, 4), (21, 1), (3, 9)]]
    members, axes = (
        [transformers.T5ForConditionalGeneration(config)],
        [{1: "n"}, {1: "n"}, {1: "m"}],
    )
    check(
        lambda net, *given: net(*given, use_cache=False).logits,
        *examples,
        axes=axes,
        members=members,
    )


def test_a_mixture_of_experts():
    config = transformers.MixtralConfig(**SMALL, num_key_value_heads=1, num_local_experts=4)
    examples = (text(1, n)[:1] for n in (6, 1, 17))
    check(
        lambda net, ids: net(ids, use_cache=False)[0],
        *examples,
        axes=[{1: "n"}],
        members=[transformers.MixtralModel(config)],
    )


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_decoder_goes_on_from_its_cache(family):
    config = transformers.AutoConfig.for_model(family, **SMALL, num_key_value_heads=1)
    decoder, ids = transformers.AutoModelForCausalLM.from_config(config).eval(), text(1, 9)[0]
    example = {
        "input_ids": ids[:, 3:4],
        "attention_mask": torch.ones(1, 4, dtype=torch.long),
        "past_key_values": decoder(ids[:, :3]).past_key_values,
    }
    axes = {
        "input_ids": {1: "new"},
        "attention_mask": {1: "total"},
        "past_key_values": [[{2: "past"}] * 2] * 2,
    }
    model = tensorkiln.compile(tensorkiln.from_torch(decoder, example, dynamic_shapes=axes))
    cache = [torch.zeros(*info.shape[:2], 0, info.shape[3]) for info in model.inputs[2:]]
    assert model.inputs[-1].name == "past_key_values_value_cache_1"
    for start, end in [(0, 5), (5, 6), (6, 9)]:
        logits, *cache = model(
            ids[:, start:end], torch.ones(1, end, dtype=torch.long), *cache
        ).values()
        assert_close([logits], [decoder(ids).logits[:, start:end]], 1e-4)


def test_generating_with_a_static_cache(recwarn):
    config = transformers.AutoConfig.for_model("gpt2", **SMALL)
    decoder, ids = transformers.AutoModelForCausalLM.from_config(config).eval(), text(1, 4)[0]
    settings = {
        "max_new_tokens": 6,
        "cache_implementation": "static",
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    expected = decoder.generate(ids, **settings).logits
    decoder.forward = torch.compile(decoder.forward, backend="tensorkiln")
    torch.testing.assert_close(
        decoder.generate(ids, **settings).logits, expected, atol=1e-4, rtol=1e-4
    )
    assert not [x for x in recwarn if "tensorkiln" in str(x.message)]
