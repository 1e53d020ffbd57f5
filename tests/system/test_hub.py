"""Models by their names on the Hub."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tensorkiln
from tests.support import assert_close

pytestmark = pytest.mark.models
torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
TOKENS = np.arange(3, 36).reshape(3, 11)
TEXT = {"input_ids": TOKENS, "attention_mask": (TOKENS % 11 < 9).astype(np.int64)}
RANDOM = np.random.default_rng(0)
CHECKPOINTS = {
    "BertForTokenClassification": (SMALL, TEXT | {"token_type_ids": TOKENS % 2}),
    "LlamaForCausalLM": (SMALL | {"vocab_size": 50}, TEXT),
    "T5ForConditionalGeneration": (
        {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "vocab_size": 50},
        TEXT | {"decoder_input_ids": TOKENS[:, :4]},
    ),
    "ViTForImageClassification": (
        SMALL | {"image_size": 32},
        {"pixel_values": RANDOM.standard_normal((3, 3, 32, 32), np.float32)},
    ),
}


def saved(name, folder):
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**CHECKPOINTS[name][0])).eval()
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_takes_any_batch_and_length(name, tmp_path):
    theirs, ours = saved(name, tmp_path), tensorkiln.compile(tmp_path)
    for rows in (3, 1):
        feeds = {key: each[:rows] for key, each in CHECKPOINTS[name][1].items()}
        with torch.no_grad():
            expected = theirs(**{key: torch.tensor(each) for key, each in feeds.items()}).logits
        assert_close([ours.run(feeds)["logits"]], [expected], 1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"auto_map": {"AutoModel": "own.Own"}, "architectures": ["Own"]}, "repository's code"),
        ({"architectures": ["BertForMaskedLM"]}, "would be random"),
        ({"hidden_size": 32}, "cannot load it"),
    ],
)
def test_a_checkpoint_that_we_would_get_wrong_is_refused(changes, message, tmp_path):
    saved("BertForTokenClassification", tmp_path)
    (tmp_path / "own.py").write_text("raise SystemExit")
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.compile(tmp_path)


def test_a_repository_compiles_by_name_and_then_offline_too(tmp_path):
    command = [sys.executable, "-m", "tensorkiln", "compile", "hf://Xenova/all-MiniLM-L6-v2"]
    subprocess.run(command, cwd=tmp_path, check=True)
    shutil.rmtree(tmp_path / "all-MiniLM-L6-v2.kiln")
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert b"(cache" in subprocess.check_output(command, cwd=tmp_path, env=offline)
    assert tensorkiln.load(tmp_path / "all-MiniLM-L6-v2.kiln").outputs[0].shape[-1] == 384
