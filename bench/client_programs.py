"""Uses a package as its own manual does. `bench.clients` runs this, and it knows nothing of us.

Each function opens the package, and gives a call whose result is a list of arrays.
"""

import pickle
import statistics
import sys
import time
from pathlib import Path

import numpy as np

SENTENCES = [
    "A kiln is an insulated chamber that gets hot enough to harden clay.",
    "Pots are fired twice.",
    "The glaze melts into glass at about twelve hundred degrees, and has to cool slowly.",
    "Potters judge the heat by small cones, which bend when their time has come.",
]


def rapidocr(_):
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    page = Image.new("RGB", (1000, 240), "white")
    ImageDraw.Draw(page).text((20, 20), "\n".join(SENTENCES), "black", spacing=24, font_size=24)
    engine, pixels = RapidOCR(), np.asarray(page)
    return lambda: [(found := engine(pixels)).txts, np.float32(found.scores)]


def magika(_):
    from magika import Magika

    detector, content = Magika(), Path(__file__).read_bytes()
    return lambda: [str((found := detector.identify_bytes(content)).output.label), found.score]


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf=(name := "Xenova/all-MiniLM-L6-v2"))
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, source, 384)
    model = TextEmbedding(name, specific_model_path=folder)
    return lambda: list(model.embed(SENTENCES))


def optimum(folder):
    """Once with plain calls, and once with buffers that are bound."""
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="pt")
    model = ORTModelForFeatureExtraction.from_pretrained(
        folder, subfolder="onnx", file_name="model.onnx"
    )

    def call(is_bound):
        model.use_io_binding = is_bound
        return model(**tokens).last_hidden_state.numpy()

    return lambda: [call(False), call(True)]


def silero(_):
    import torch
    from silero_vad import load_silero_vad

    model, at = load_silero_vad(onnx=True), torch.arange(32000) / 16000
    sound = sum(torch.sin(880 * n * at) / n for n in range(1, 20)) * torch.sin(9 * at) / 4
    return lambda: [model.audio_forward(sound, 16000).numpy()]


def piper(file):
    from piper import PiperVoice, SynthesisConfig

    voice, quiet = PiperVoice.load(file), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [each.audio_float_array for each in voice.synthesize(SENTENCES[0], quiet)]


if __name__ == "__main__":
    name, files, seconds, report = sys.argv[1:]
    call = globals()[name](files)
    result, first, times = call(), time.time(), []
    while time.time() < first + float(seconds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    is_ours = sys.modules["onnxruntime"].__name__ != "onnxruntime"
    Path(report).write_bytes(
        pickle.dumps((result, first, statistics.median(times or [0]), is_ours))
    )
