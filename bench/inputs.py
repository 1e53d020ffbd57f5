"""Inputs for the real models."""

import numpy as np


def padded_text(names: list[str], shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Random tokens. Each row ends in padding, the later rows in more."""
    batch, length = shape
    used = np.linspace(0.9, 0.6, batch)[:, None] * length
    mask = (np.arange(length) < used).astype(np.int64)
    feeds = {
        "input_ids": np.random.default_rng(0).integers(1000, 20000, shape) * mask,
        "attention_mask": mask,
        "token_type_ids": (np.arange(length) > used / 2) * mask,
        "decoder_input_ids": np.random.default_rng(1).integers(
            1000, 20000, (batch, length // 2 + 1)
        ),
        "encoder_hidden_states": np.random.default_rng(0).standard_normal((batch, 1500, 384), "f"),
    }
    return {name: feeds[name] for name in names}


def decoding_step(
    names: list[str], batch: int, new: int, past: int, heads: int = 12
) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        "input_ids": random.integers(1000, 20000, (batch, new)),
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(past + np.arange(new), (batch, 1)),
        **{
            name: random.standard_normal((batch, heads, past, 64), np.float32) for name in names[3:]
        },
    }


def own_past(session, step: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The cache as the decoder makes it. On noise, it magnifies everyone's rounding thirtyfold."""
    names = list(step)
    batch, heads, past, _ = step[names[3]].shape
    return dict(zip(names[3:], session.run(None, decoding_step(names, batch, past, 0, heads))[1:]))


def sound(batch: int = 1, rate: int = 16000, step: int = 0) -> dict[str, np.ndarray]:
    """One frame for Silero VAD, of a buzz like a vowel that swells and fades, over faint noise."""
    length = 576 * rate // 16000
    time = (step * length * 8 // 9 + np.arange(length)) / rate
    pitch = 120 + 40 * np.arange(batch)[:, None]
    buzz = sum(
        np.sin(2 * np.pi * n * pitch * (time + 0.02 * np.sin(3 * time))) / n for n in range(1, 20)
    )
    noise = np.random.default_rng(step).normal(0, 0.01, (batch, length))
    frame = (0.2 * np.maximum(np.sin(5 * time + 1), 0) * buzz + noise).astype(np.float32)
    return {"input": frame, "state": np.zeros((2, batch, 128), np.float32), "sr": np.array(rate)}


def phonemes(*lengths: int) -> dict[str, np.ndarray]:
    """For Piper, with its noise turned off."""
    return {
        "input": np.random.default_rng(0).integers(1, 100, (len(lengths), max(lengths))),
        "input_lengths": np.array(lengths),
        "scales": np.float32([0, 1, 0]),
    }


def page(batch: int, channels: int, height: int, width: int) -> np.ndarray:
    """Lines of made-up letters, so that an OCR network finds something to be sure about."""
    random = np.random.default_rng(0)
    strokes = np.array([[1, 1, 1], [1, 0, 0], [1, 0, 1], [0, 1, 0], [0, 0, 1]])
    letters = strokes[random.integers(5, size=(batch, height // 32 + 1, width // 12 + 1, 5))]
    cells = np.pad(letters, [(0, 0)] * 3 + [(3, 2), (0, 1)]).swapaxes(2, 3)
    ink = cells.reshape(batch, 1, -1, cells.shape[3] * 4).repeat(4, 2).repeat(3, 3)
    paper = 0.9 - 1.8 * ink[..., :height, :width]
    return np.float32(paper + random.normal(0, 0.03, (batch, channels, height, width)))


def for_case(model: str, names: list[str], shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """`shape` is that of the first input. For a decoding step, the length of the past follows."""
    if "position_ids" in names:
        return decoding_step(names, *shape, heads=3 if model.startswith("smollm2") else 12)
    if model.startswith("kokoro"):
        random = np.random.default_rng(0)
        ids, style = random.integers(43, 70, shape), random.normal(0, 0.01, (1, 256))
        return {"input_ids": ids, "style": np.float32(style), "speed": np.float32([1])}
    if "input_ids" in names:
        return padded_text(names, shape)
    if model == "piper":
        return phonemes(*[shape[1]] * shape[0])
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    return {names[0]: page(*shape) if model.startswith("ocr") else noise}
