"""Continues a text with DistilGPT-2. One build serves the prompt and every step after it.

pip install -e '.[bench]'
python examples/generate_text.py "$(python -m bench.models distilgpt2-cache)" "The kiln was"
"""

import sys
from collections.abc import Iterator

import numpy as np

import tensorkiln


def generate(model: tensorkiln.Model, prompt: list[int], count: int) -> Iterator[int]:
    """Always takes the likeliest token. The cache of keys and values starts empty."""
    caches = [info for info in model.inputs if info.name.startswith("past.")]
    past = {x.name: np.empty((1, x.shape[1], 0, x.shape[3]), x.dtype) for x in caches}
    tokens, seen = prompt, 0
    for _ in range(count):
        outputs = model(
            input_ids=[tokens],
            attention_mask=np.ones((1, seen + len(tokens)), np.int64),
            position_ids=seen + np.arange(len(tokens))[None],
            **past,
        )
        past = {name: outputs[name.replace("past", "present")] for name in past}
        tokens, seen = [int(outputs["logits"][0, -1].argmax())], seen + len(tokens)
        yield tokens[0]


if __name__ == "__main__":
    from tokenizers import Tokenizer

    path, text = sys.argv[1:]
    tokenizer = Tokenizer.from_pretrained("distilbert/distilgpt2")
    print(text, end="")
    for token in generate(tensorkiln.compile(path), tokenizer.encode(text).ids, 40):
        print(tokenizer.decode([token]), end="", flush=True)
    print()
