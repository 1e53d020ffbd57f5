"""Steps on a cache that stays in place, against one call of ONNX Runtime on the whole sequence."""

from itertools import pairwise

import numpy as np
import onnx
import pytest

import tensorkiln
from tests.generating.decoders import VOCABULARY, Decoder, logits_of
from tests.support import Net, assert_close, calls, normal, on_every_target, sparingly

TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=330)
ENDS = [0, 1, 2, 9, 10, 127, 128, 129, 133, 327, 328, 330]


def check(decoder, **options):
    proto = decoder.proto()
    generator = tensorkiln.Generator(proto, context=len(TOKENS), threads=2, **options)
    generator.feed([0])
    generator.reset()
    generator.model._instance.idle[0].context.workspace[:] = 0xFF
    ours = [generator.feed(TOKENS[start:end]) for start, end in pairwise(ENDS)]
    assert_close(ours, logits_of(proto, TOKENS)[np.array(ENDS[1:]) - 1], 2e-5)
    return generator


@on_every_target
def test_grouped_heads_with_a_window(target):
    generator = check(Decoder(window=40, cap=3.0), target=target)
    assert sum("attend" in ops for ops in calls(generator.model)) == 2


@pytest.mark.parametrize(
    "decoder",
    sparingly(
        [
            Decoder(is_fused=False, heads=9, groups=1, depth=20),
            Decoder(is_fused=False, groups=4, depth=3),
            Decoder(heads=1, groups=1, depth=80),
        ],
        lambda x: x.heads == 9,
    ),
)
def test_other_heads_and_spellings(decoder):
    assert not any("batch_matmul" in ops for ops in calls(check(decoder).model))


def test_attention_that_has_no_kernel_of_its_own_still_reads_the_cache():
    assert ["append"] in calls(check(Decoder(has_sinks=True, layers=1)).model)


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{"goal": "memory"}, {"disable": tensorkiln.passes.OPTIONAL}])
def test_with_other_options(options):
    check(Decoder(), **options)


def test_the_number_of_threads_changes_no_bit(tmp_path):
    tensorkiln.Generator(Decoder(depth=64).proto(), context=330).save(tmp_path)
    results = {
        b"".join(generator.feed(TOKENS[a:b]).tobytes() for a, b in pairwise(ENDS))
        for generator in (tensorkiln.Generator(tmp_path, threads=n) for n in (1, 3))
    }
    assert len(results) == 1


def test_a_decoder_that_was_traced_for_one_token_is_fed_one_at_a_time():
    proto = Decoder(is_fused=False, is_causal=False).proto()
    switch = onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    proto.graph.input.append(switch)
    expected = logits_of(Decoder(is_fused=False).proto(), TOKENS[:9])[-1]
    assert_close([tensorkiln.Generator(proto).feed(TOKENS[:9])], [expected], 2e-5)


def test_a_model_without_a_cache_says_what_was_looked_for():
    net = Net()
    logits = net.Gather(normal(9, 9), net.input(np.int64([[1, 2]]), "input_ids", [1, "n"]))
    with pytest.raises(tensorkiln.Error, match=r"no cache.*'past'.*inputs are: input_ids\."):
        tensorkiln.Generator(net.model(logits))


def test_a_past_that_no_output_continues_is_refused():
    proto = Decoder(layers=1).proto()
    del proto.graph.output[-1]
    with pytest.raises(tensorkiln.Error, match=r"does more with 'past_key_values\.0\.value'"):
        tensorkiln.Generator(proto)


def test_an_input_of_unknown_meaning_needs_a_value():
    proto = Decoder(layers=1).proto()
    proto.graph.input.append(onnx.helper.make_tensor_value_info("mood", 1, [1]))
    with pytest.raises(tensorkiln.Error, match=r"'mood'.*constants"):
        tensorkiln.Generator(proto)
    tensorkiln.Generator(proto, constants={"mood": [1.0]}, library="source")
