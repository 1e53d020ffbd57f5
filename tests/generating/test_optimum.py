"""An encoder and its decoders as three files, the way that optimum exports them."""

import numpy as np
import onnx
import pytest

import tensorkiln
from tests.generating.decoders import Decoder, logits_of
from tests.support import Net, assert_close, normal

WORDS, KEYS, VALUES = normal(300, 8), normal(8, 300), normal(8, 300, seed=1)
CROSSING = [f"past_key_values.0.encoder.{x}" for x in ("key", "value")]


def named(net, **outputs):
    net.nodes += [onnx.helper.make_node("Identity", [x], [name]) for name, x in outputs.items()]
    return net.model(*outputs)


def encoder():
    net = Net()
    ids = net.input(np.int64([[1]]), "input_ids", ["batch", "length"])
    return named(net, last_hidden_state=net.Tanh(net.Gather(WORDS, ids)))


def first_step():
    net = Net()
    states = net.input(normal(1, 1, 8), "encoder_hidden_states", ["batch", "length", 8])
    pairs = zip(CROSSING, (KEYS, VALUES))
    return named(
        net,
        **{
            x.replace("past_key_values", "present"): net.Unsqueeze(net.MatMul(states, w), [1])
            for x, w in pairs
        },
    )


def later_step():
    """The logits of a decoder attend to the source."""
    net, proto = Net(), Decoder(layers=1).proto()
    net.numbers, net.initializers = iter(range(1000, 2000)), list(proto.graph.initializer)
    k, v = (net.input(normal(1, 1, 1, 300), x, ["batch", 1, "length", 300]) for x in CROSSING)
    scores = net.MatMul(net.Unsqueeze("logits", [1]), net.Transpose(k, perm=[0, 1, 3, 2]))
    mixed = net.MatMul(net.Softmax(net.Div(scores, 64.0)), v)
    added = named(net, mixed_logits=net.Squeeze(mixed, [1])).graph
    proto.graph.node.extend(added.node)
    proto.graph.input.extend(added.input)
    proto.graph.initializer.extend(added.initializer[len(proto.graph.initializer) :])
    proto.graph.output[0].name = "mixed_logits"
    return proto


@pytest.mark.thorough
def test_the_three_files_are_one_generator(tmp_path):
    onnx.save(later_step(), tmp_path / "decoder_with_past_model.onnx")
    onnx.save(first_step(), tmp_path / "decoder_model.onnx")
    with pytest.raises(tensorkiln.Error, match=r"needs its encoder_model\.onnx"):
        tensorkiln.Generator(tmp_path)
    onnx.save(encoder(), tmp_path / "encoder_model.onnx")
    generator, tokens = tensorkiln.Generator(tmp_path, context=200), [4, 5, 6, 7]
    with pytest.raises(tensorkiln.Error, match="Call encode"):
        generator.feed(tokens)
    for source in (np.arange(150), [9, 8]):
        states = np.tanh(WORDS[source])
        weights = np.exp(logits_of(Decoder(layers=1).proto(), tokens)[2:] @ (states @ KEYS).T / 64)
        generator.encode(source)
        ours = generator.feed(tokens[:3]), generator.feed(tokens[3:])
        assert_close(ours, weights / weights.sum(1, keepdims=True) @ states @ VALUES, 1e-4)
