"""`Generator` and `tensorkiln generate`, on a folder as an exporter leaves it."""

import copy
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import tensorkiln
from tensorkiln.cli import app
from tests.generating.decoders import VOCABULARY, Decoder, byte_tokenizer, greedy, logits_of
from tests.support import assert_close

PROTO, TOKENIZER, CONTEXT = Decoder(layers=1).proto(), byte_tokenizer(), 48
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}>"
PROMPT = "Ein Töpfer"
IDS = TOKENIZER.encode(PROMPT).ids


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    found = tmp_path_factory.mktemp("exported")
    (found / "onnx").mkdir()
    onnx.save(PROTO, found / "onnx" / "model.onnx")
    files = {
        "tokenizer.json": TOKENIZER.to_str(),
        "tokenizer_config.json": json.dumps(
            {"chat_template": TEMPLATE, "bos_token": {"content": "<1>"}}
        ),
        "config.json": json.dumps({"max_position_embeddings": CONTEXT, "eos_token_id": [298]}),
    }
    for name, text in files.items():
        (found / name).write_text(text, "utf-8-sig")
    return found


@pytest.fixture(scope="module")
def saved(folder, tmp_path_factory):
    tensorkiln.Generator(folder).save(found := tmp_path_factory.mktemp("saved"))
    return found


@pytest.fixture
def generator(saved):
    return tensorkiln.Generator(saved)


def test_greedy_text_comes_in_pieces(generator):
    expected = TOKENIZER.decode(greedy(PROTO, IDS, 20))
    for _ in range(2):
        pieces = list(generator.generate(PROMPT, max_tokens=20, stop_tokens=[]))
        assert "".join(pieces) == expected and len(pieces) > 3
    assert generator.prompt_pace.tokens == 1


def test_messages_go_through_the_chat_template(generator):
    made = generator.tokens([{"role": "user", "content": "Hi"}], max_tokens=5)
    assert list(made) == greedy(PROTO, TOKENIZER.encode("<1>user: Hi\n>").ids, 5)


def test_a_stop_token_ends_the_text_and_so_does_the_context(generator):
    expected = greedy(PROTO, IDS, CONTEXT - len(IDS) + 1)
    assert list(generator.tokens(IDS, stop_tokens=[])) == expected
    assert (
        list(generator.tokens(IDS, stop_tokens=[expected[4]]))
        == expected[: expected.index(expected[4])]
    )
    with pytest.raises(tensorkiln.Error, match="49 tokens do not fit the context of 48"):
        list(generator.tokens(IDS, stop_tokens=[], max_tokens=CONTEXT))


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1), (3, 1), (0, 0.3)])
def test_tokens_are_drawn_by_their_probabilities(generator, top_k, top_p):
    weights = np.exp(np.float64(logits_of(PROTO, IDS)[-1]) / 0.5)
    order = np.argsort(-weights)
    shares = weights[order].cumsum() / weights.sum()
    weights[order[top_k or np.count_nonzero(shares < top_p) + 1 :]] = 0
    settings = {"temperature": 0.5, "top_k": top_k, "top_p": top_p, "stop_tokens": []}
    drawn = [next(generator.tokens(IDS, seed=seed, **settings)) for seed in range(1000)]
    counts = np.bincount(drawn, minlength=VOCABULARY)
    assert not counts[weights == 0].any()
    np.testing.assert_allclose(counts / 1000, weights / weights.sum(), atol=0.05)
    assert drawn[7] == next(generator.tokens(IDS, seed=7, **settings))


def test_reset_goes_back_to_any_length(generator):
    generator.feed([*IDS, 5, 6, 7])
    generator.reset(len(IDS))
    assert_close([generator.feed([[9]])], logits_of(PROTO, [*IDS, 9])[-1:])


def test_a_copy_has_a_cache_of_its_own(generator):
    generator.feed(IDS)
    for other in (copy.copy(generator), pickle.loads(pickle.dumps(generator))):
        assert_close([other.feed([1, 2])], logits_of(PROTO, [1, 2])[-1:])
    assert_close([generator.feed([9])], logits_of(PROTO, [*IDS, 9])[-1:])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: x.feed([1, VOCABULARY]), "token 300 is outside the vocabulary"),
        (lambda x: x.feed([-1]), "token -1 is outside"),
        (lambda x: x.feed([1] * CONTEXT), "do not fit the context of 48"),
        (lambda x: x.feed([]), "at least one"),
        (lambda x: x.feed([1.5]), "whole numbers"),
        (lambda x: x.feed([[1], [2]]), "one sequence"),
        (lambda x: x.reset(40), "holds 11 tokens"),
        (lambda x: x.reset(-1), "length must be"),
        (lambda x: x.encode([1]), "no encoder"),
        (lambda x: x.generate("x" * 99), "99 tokens do not fit"),
        (lambda x: x.generate("\udcff"), "not valid Unicode"),
        (lambda x: x.generate("x", temperature=-1), "temperature must be"),
        (lambda x: x.generate("x", max_new_tokens=3), "no setting 'max_new_tokens'"),
        (lambda x: x.model([-1], 11), "an index is outside"),
        (lambda x: x.model([1, 1], 47), "past the context"),
        (lambda x: x.model([1], -1), "position"),
    ],
)
def test_bad_input_leaves_the_cache_as_it_was(generator, misuse, message):
    generator.feed(IDS)
    with pytest.raises(tensorkiln.Error, match=message):
        misuse(generator)
    assert_close([generator.feed([9])], logits_of(PROTO, [*IDS, 9])[-1:])


def test_a_saved_generator_needs_no_compiler(saved):
    program = (
        "import sys, tensorkiln;"
        "print(*tensorkiln.Generator(sys.argv[1]).tokens('x', max_tokens=3));"
        "assert not {'onnx', 'tensorkiln.graph'} & set(sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", program, saved])
    assert list(map(int, said.split())) == greedy(PROTO, TOKENIZER.encode("x").ids, 3)


def test_what_a_saved_generator_cannot_do_is_refused(saved, tmp_path):
    for options in ({"context": CONTEXT + 1}, {"quantize": "int4-weights"}):
        with pytest.raises(tensorkiln.Error, match="compiled"):
            tensorkiln.Generator(saved, **options)
    tensorkiln.compile(PROTO, library="source").save(tmp_path)
    with pytest.raises(tensorkiln.Error):
        tensorkiln.Generator(tmp_path)


def test_the_command_streams_text_and_ends_with_its_pace(folder, tmp_path):
    def said(*words):
        result = CliRunner().invoke(app, ["generate", *map(str, words)], catch_exceptions=False)
        assert "tokens/s" in result.stderr
        return result.stdout

    def expected(text):
        made = TOKENIZER.decode(greedy(PROTO, TOKENIZER.encode(text).ids, 6))
        return (
            "".join(
                x if (x >= " " and not "\x7f" <= x <= "\x9f") or x in "\t\n" else ascii(x)[1:-1]
                for x in made
            )
            + "\n"
        )

    file, flags = folder / "onnx" / "model.onnx", ["--max-tokens", 6]
    assert said(file, "Hi", *flags, "--save", tmp_path) == expected("<1>user: Hi\n>")
    assert said(tmp_path, "Hi", *flags, "--raw") == expected("Hi")


def test_the_example_in_c(saved, tmp_path):
    example, program = Path(__file__).parents[2] / "examples" / "generate.c", tmp_path / "generate"
    flags = ["-Wall", "-Werror", f"-I{saved}", f"-L{saved}", f"-Wl,-rpath,{saved}"]
    subprocess.check_call(["cc", *flags, example, "-lmodel", "-o", program])
    said = subprocess.check_output([program, saved / "model.weights", "8", *map(str, IDS)])
    assert list(map(int, said.split())) == greedy(PROTO, IDS, 8)
