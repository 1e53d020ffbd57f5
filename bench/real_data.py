"""Real inputs, for measuring accuracy: sentences of Python's manual, and scikit-image's photos."""

import re
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

from bench import models

_PHOTOS = [
    "astronaut.png",
    "coffee.png",
    "rocket.jpg",
    "ihc.png",
    "chelsea.png",
    "motorcycle_left.png",
    "camera.png",
    "coins.png",
]
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def sentences(names: list[str], count: int) -> tuple[list[dict], list[dict]]:
    """Some to calibrate with, and as many others. BERT and MiniLM share their vocabulary."""
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{40,300}\.", text)))
    tokenizer = Tokenizer.from_file(
        hf_hub_download(models.TEXT_MODELS["bert-base"], "tokenizer.json")
    )
    feeds = []
    for sentence in np.random.default_rng(0).choice(found, 2 * count, replace=False):
        ids = np.array([tokenizer.encode(str(sentence)).ids])
        given = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        feeds.append({name: given[name] for name in names})
    return feeds[:count], feeds[count:]


def photos(names: list[str], count: int) -> tuple[list[dict], list[dict]]:
    """Crops. Those to calibrate with come from other photos than the rest."""
    random, halves = np.random.default_rng(0), (_PHOTOS[:4], _PHOTOS[4:])

    def crop(name: str) -> dict:
        photo = Image.open(_path_of(name)).convert("RGB")
        side = int(min(photo.size) * random.uniform(0.5, 1))
        x, y = (int(random.integers(size - side + 1)) for size in photo.size)
        pixels = np.float32(photo.crop((x, y, x + side, y + side)).resize((224, 224))) / 255
        return {names[0]: ((pixels - _MEAN) / _DEVIATION).transpose(2, 0, 1)[None].copy()}

    first, second = ([crop(each[at % 4]) for at in range(count)] for each in halves)
    return first, second


def _path_of(name: str):
    path = models.folder() / "photos" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        models.unpack("scikit-image==0.25.2", f"skimage/data/{name}", path)
    return path
