import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from bench import inputs, models, rival
from examples.generate_text import generate
from tests.support import assert_close, calls, under_every_executor

pytestmark = pytest.mark.models


@pytest.mark.parametrize(
    "name",
    [
        *("minilm", "bert-base", "bert-base-dynamo-sdpa", "distilgpt2", "distilgpt2-dynamo"),
        *("bert-base-sdpa", "bert-base-dynamo", "roberta-base", "mpnet-base-dynamo"),
        *("distilgpt2-sdpa", "distilgpt2-dynamo-sdpa"),
    ],
)
def test_a_real_transformer_matches_onnx_runtime(name):
    path = models.path_of(name)
    symbolic, session = tensorkiln.from_onnx(path), rival.session(path, 2)
    for source, shape in ((path, (2, 77)), (symbolic, (1, 1))):
        model = tensorkiln.compile(source, shapes={"input_ids": shape})
        feeds = inputs.padded_text([info.name for info in model.inputs], shape)
        assert rival.checked_error(model.run(feeds), session.run(None, feeds)) < 1e-4
        if shape != (1, 1):
            products = [ops.count("batch_matmul") for ops in calls(model)]
            assert products.count(2) in (6, 12) and 1 not in products
            assert model.report.workspace_bytes <= 1.05 * model.report.live_peak_bytes


def check_at_every_size(name, cases, tolerance=1e-4):
    path = models.path_of(name)
    compiled, session = under_every_executor(path), rival.session(path, 2)
    for feeds in cases([info.name for info in session.get_inputs()]):
        assert_close(compiled(*feeds.values()), session.run(None, feeds), tolerance)
    return compiled, session


def test_one_build_of_minilm_takes_every_size():
    shapes = [(1, 1), (1, 2), (1, 23), (3, 50), (1, 512)]
    compiled, _ = check_at_every_size(
        "minilm", lambda names: (inputs.padded_text(names, x) for x in shapes)
    )
    with pytest.raises(tensorkiln.Error, match="cannot broadcast"):
        compiled(*[np.ones((1, 513), np.int64)] * 3)


def test_one_build_of_a_decoder_takes_a_cache_of_any_length():
    sizes = [(1, 1, 0), (1, 7, 0), (1, 1, 1), (2, 1, 40), (3, 5, 17)]
    check_at_every_size(
        "distilgpt2-cache", lambda names: (inputs.decoding_step(names, *x) for x in sizes)
    )


def test_the_example_generates_what_a_decoder_without_a_cache_would():
    tokens = [464, 8769, 77, 373]
    generated = list(generate(tensorkiln.compile(models.path_of("distilgpt2-cache")), tokens, 8))
    ids = np.array([tokens + generated])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    (logits,) = rival.session(models.path_of("distilgpt2"), 2).run(None, feeds)
    assert logits[0, len(tokens) - 1 : -1].argmax(-1).tolist() == generated


def test_silero_matches_at_both_rates_and_after_a_thousand_steps():
    cases = [inputs.sound(batch, rate) for batch in (1, 2, 5) for rate in (16000, 8000)]
    compiled, session = check_at_every_size("silero", lambda _: cases)
    ours = theirs = cases[0]["state"]
    speech = []
    for feeds in (inputs.sound(step=step) for step in range(1000)):
        chance, ours = compiled(feeds["input"], ours, feeds["sr"])
        expected, theirs = session.run(None, feeds | {"state": theirs})
        speech.append((chance.item(), expected.item()))
    assert_close([ours], [theirs], 1e-4)
    assert_close(*np.array(speech).T[:, None], 1e-4)
    assert np.ptp(speech) > 0.1


def test_piper_matches_at_several_lengths():
    lengths = [(1,), (4,), (60,), (23, 9)]
    check_at_every_size("piper", lambda _: (inputs.phonemes(*each) for each in lengths), 1e-2)


def run_example(folder, name, *arguments, stdin=b""):
    tensorkiln.compile(models.path_of(name), name=name).save(folder)
    source = Path(__file__).parents[2] / "examples" / f"{name}.c"
    flags = ["-Wall", "-Wextra", "-Werror", "-I.", "-L.", f"-l{name}", f"-Wl,-rpath,{folder}"]
    subprocess.run(["cc", source, *flags, "-o", "program"], cwd=folder, check=True)
    return subprocess.check_output(
        ["./program", f"{name}.weights", *arguments], cwd=folder, input=stdin
    )


def test_a_c_program_runs_silero(tmp_path):
    frames = np.concatenate([inputs.sound(step=step)["input"][:, 64:] for step in range(20)])
    printed = run_example(tmp_path, "silero", stdin=frames.tobytes())
    session = rival.session(models.path_of("silero"), 1)
    state = inputs.sound()["state"]
    expected = []
    for before, frame in zip([np.zeros(512, "f"), *frames], frames):
        feeds = {
            "input": np.append(before[-64:], frame)[None],
            "state": state,
            "sr": np.array(16000),
        }
        chance, state = session.run(None, feeds)
        expected.append(chance.item())
    assert_close([np.float64(printed.split())], [expected], 1e-4)


def test_a_c_program_runs_piper(tmp_path):
    feeds = inputs.phonemes(14)
    sound = run_example(tmp_path, "piper", "0", *map(str, feeds["input"][0]))
    (expected,) = rival.session(models.path_of("piper"), 2).run(None, feeds)
    assert_close([np.frombuffer(sound, np.float32)], [expected.reshape(-1)], 1e-2)


def test_minilm_comes_from_the_hub_and_its_library_is_small(tmp_path):
    tensorkiln.compile("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx").save(tmp_path)
    assert (tmp_path / "libmodel.so").stat().st_size < 35_000_000 / 100
    feeds = inputs.padded_text(["input_ids", "attention_mask", "token_type_ids"], (1, 9))
    expected = rival.session(models.path_of("minilm"), 1).run(None, feeds)
    assert_close(tensorkiln.load(tmp_path).run(feeds).values(), expected, 1e-4)
