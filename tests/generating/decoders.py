"""Small decoders in ONNX, spelt as two kinds of exporter spell them."""

from dataclasses import dataclass

import numpy as np
import tokenizers
from onnx import helper

from tests.support import Net, normal, onnx_runtime

VOCABULARY, LONGEST = 300, 400


@dataclass(frozen=True)
class Decoder:
    is_fused: bool = True
    heads: int = 4
    groups: int = 2
    depth: int = 16
    layers: int = 2
    window: int | None = None
    cap: float = 0.0
    has_sinks: bool = False
    is_causal: bool = True

    def proto(self):
        net, width = Net(), self.heads * self.depth
        ids = net.input(np.int64([[1]]), "input_ids", ["batch", "new"])
        mask = net.input(np.int64([[1]]), "attention_mask", ["batch", "total"])
        x, presents = net.Gather(normal(VOCABULARY, width), ids), {}
        for layer in range(self.layers):
            pasts = [
                net.input(
                    normal(1, self.groups, 0, self.depth),
                    name,
                    ["batch", self.groups, "past", self.depth],
                )
                for name in (f"past_key_values.{layer}.key", f"past_key_values.{layer}.value")
            ]
            counts = enumerate([self.heads, self.groups, self.groups], 3 * layer)
            parts = [
                net.MatMul(x, normal(width, n * self.depth, seed=at) / width**0.5)
                for at, n in counts
            ]
            mixed, *new = (self._fused if self.is_fused else self._spelt)(net, parts, pasts, mask)
            x = net.Add(x, net.Tanh(net.MatMul(mixed, normal(width, width, seed=99) / 4)))
            presents |= {a.replace("past_key_values", "present"): b for a, b in zip(pasts, new)}
        outputs = {"logits": net.MatMul(x, normal(width, VOCABULARY) / 8), **presents}
        net.nodes += [helper.make_node("Identity", [x], [name]) for name, x in outputs.items()]
        return net.model(*outputs)

    def _fused(self, net, parts, pasts, mask):
        lengths = net.Cast(net.Sub(net.ReduceSum(mask, [1], keepdims=0), np.int64([1])), to=6)
        total = net.Cast(net.Gather(net.Shape(mask), np.int64(1)), to=6)
        angles = np.outer(np.arange(LONGEST), 0.7 ** np.arange(self.depth // 2)).astype("f")
        sinks = [None, None, normal(self.heads)] if self.has_sinks else []
        return net.GroupQueryAttention(
            *(*parts, *pasts, lengths, total, np.cos(angles), np.sin(angles), *sinks),
            num_heads=self.heads,
            kv_num_heads=self.groups,
            do_rotary=1,
            softcap=self.cap,
            local_window_size=self.window or -1,
            domain="com.microsoft",
            results=3,
        )

    def _spelt(self, net, parts, pasts, mask):
        q, *new = (
            net.Transpose(net.Reshape(x, [0, 0, -1, self.depth]), perm=[0, 2, 1, 3]) for x in parts
        )
        presents = [net.Concat(*pair, axis=2) for pair in zip(pasts, new)]
        k, v = (
            net.Reshape(
                net.Expand(net.Unsqueeze(x, [2]), [1, 1, self.heads // self.groups, 1, 1]),
                [0, self.heads, -1, self.depth],
            )
            for x in presents
        )
        past, total = (net.Gather(net.Shape(x), np.int64(2)) for x in (pasts[0], k))
        own, seen = (net.Range(x, total, np.int64(1)) for x in (past, np.int64(0)))
        ages = net.Sub(net.Unsqueeze(own, [1]), seen)
        slopes = -np.float32(0.5 ** np.arange(self.heads)).reshape(-1, 1, 1) / 8
        scores = net.Div(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), self.depth**0.5)
        scores = net.Add(scores, net.Mul(net.Cast(ages, to=1), slopes))
        if self.is_causal:
            scores = net.Where(net.Less(ages, np.int64(0)), float(np.finfo("f").min), scores)
        mixed = net.Transpose(net.MatMul(net.Softmax(scores), v), perm=[0, 2, 1, 3])
        return net.Reshape(mixed, [0, 0, -1]), *presents


def logits_of(proto, tokens):
    """For every position, from ONNX Runtime in one call."""
    feeds = {"input_ids": np.int64([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
    for each in (x for x in proto.graph.input if x.name.startswith("past")):
        _, groups, _, depth = (x.dim_value for x in each.type.tensor_type.shape.dim)
        feeds[each.name] = np.zeros((1, groups, 0, depth), np.float32)
    return onnx_runtime(proto, feeds)[0][0]


def greedy(proto, tokens, count):
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(int(logits_of(proto, tokens)[-1].argmax()))
    return tokens[-count:]


def byte_tokenizer():
    """Most characters take several of its tokens."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    found = tokenizers.Tokenizer(
        tokenizers.models.BPE({x: at for at, x in enumerate(alphabet)}, [])
    )
    found.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    found.decoder = tokenizers.decoders.ByteLevel()
    found.add_special_tokens([f"<{at}>" for at in range(VOCABULARY - len(alphabet))])
    return found
