"""Small models with random weights. `transformers` in eager mode is the oracle."""

import subprocess
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers

import tensorkiln
from bench import rival
from bench.decoders import files
from tests.generating.decoders import byte_tokenizer
from tests.support import assert_close, calls

SMALL = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
FAMILIES = {
    "llama": {},
    "qwen3": {"head_dim": 24},
    "gemma2": {"head_dim": 16, "sliding_window": 6, "attn_implementation": "eager"},
    "gpt2": {},
}
TOKENS = torch.randint(3, 96, (1, 40), generator=torch.Generator().manual_seed(0))


def small(family, auto=transformers.AutoModelForCausalLM, **settings):
    torch.manual_seed(0)
    attention = {"attn_implementation": settings.pop("attn_implementation", None)}
    config = transformers.AutoConfig.for_model(family, **settings)
    return auto.from_config(config, **attention).eval().requires_grad_(False)


def check(generator, logits, tolerance=1e-4):
    ends = [0, 1, 20, 21, 22, 40]
    ours = [generator.feed(TOKENS[0, a:b].numpy()) for a, b in pairwise(ends)]
    assert_close(ours, [logits[0, end - 1] for end in ends[1:]], tolerance)


def attentions(generator):
    return sum("attend" in ops for ops in calls(generator.model))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_decoder(family):
    model = small(family, **SMALL, **FAMILIES[family])
    generator = tensorkiln.Generator(model, context=64)
    check(generator, model(TOKENS).logits)
    expected = model.generate(TOKENS[:, :9], max_new_tokens=30, repetition_penalty=1.3)[0, 9:]
    ours = generator.tokens(TOKENS[0, :9].tolist(), max_tokens=30, repetition_penalty=1.3)
    assert list(ours) == [x for x in expected.tolist() if x != 2]
    assert attentions(generator) == 2


def test_a_model_with_another_kind_of_state_is_refused():
    with pytest.raises(tensorkiln.Error, match="Other kinds of state"):
        tensorkiln.Generator(small("mamba", **SMALL))


def test_an_encoder_runs_once_for_each_source():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    model = small("t5", transformers.AutoModelForSeq2SeqLM, vocab_size=96, **sizes)
    generator = tensorkiln.Generator(model, context=200)
    for source in (TOKENS.repeat(1, 4), TOKENS[:, 5:6]):
        generator.encode(source.numpy())
        check(generator, model(source, decoder_input_ids=TOKENS).logits)
    assert attentions(generator) == 4


@pytest.mark.parametrize(("family", "precision"), [("qwen2", "int4"), ("gemma2", "fp32")])
def test_what_genais_builder_makes(family, precision, tmp_path):
    model = small(family, **SMALL, head_dim=16, sliding_window=6, attn_implementation="eager")
    model.save_pretrained(tmp_path / "given")
    transformers.PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer()).save_pretrained(
        tmp_path / "given"
    )
    files.build(tmp_path / "given", tmp_path / "built", precision)
    generator = tensorkiln.Generator(tmp_path / "built", activations="float32")
    if precision == "fp32":
        check(generator, model(TOKENS).logits)
    else:
        session = rival.session(files.with_float_activations(tmp_path / "built"), 1)
        feeds = {x.name: np.zeros((1, 2, 0, 16), np.float32) for x in session.get_inputs()}
        feeds |= {"input_ids": TOKENS.numpy(), "attention_mask": np.ones((1, 40), np.int64)}
        check(generator, session.run(["logits"], feeds)[0])
    assert attentions(generator) == 2


def test_t5_translates():
    generator = tensorkiln.Generator("google-t5/t5-small", context=64)
    said = "".join(generator.generate("translate English to German: The house is wonderful."))
    assert said == "Das Haus ist wunderbar."


def test_whisper_transcribes_as_in_transformers(tmp_path):
    name, file = "openai/whisper-tiny", tmp_path / "said.wav"
    subprocess.run(
        ["espeak-ng", "-s", "130", "-w", file, "The quick brown fox is here."], check=True
    )
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    processor, (samples, rate) = (
        transformers.AutoProcessor.from_pretrained(name),
        soundfile.read(file),
    )
    samples = soxr.resample(samples, rate, 16000)
    features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
    (expected,) = processor.batch_decode(model.generate(features), skip_special_tokens=True)
    generator = tensorkiln.Generator(model)
    assert "".join(generator.generate(file)) == expected and "fox is here" in expected
    twice = np.concatenate([samples, np.zeros(30 * 16000 - len(samples)), samples])
    assert "".join(generator.generate(twice, language="en")) == 2 * expected
