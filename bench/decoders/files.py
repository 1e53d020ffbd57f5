"""The same 4-bit weights as GenAI's builder writes them, and as a GGUF file for llama.cpp."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from bench import models

LARGE = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "initializer_range": 0.01,
}
"""SmolLM2 with these sizes and random weights has 0.8 billion. Larger ones would amplify errors."""
NAMES = "smollm2", "large"


def folder_of(name: str) -> Path:
    folder = models.folder() / f"{name}-int4"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            _save_checkpoint(name, Path(work, "checkpoint"))
            build(Path(work, "checkpoint"), Path(work, "built"))
            shutil.move(Path(work, "built"), folder)
    return folder


def _save_checkpoint(name: str, folder: Path) -> None:
    import torch
    import transformers

    auto = transformers.AutoModelForCausalLM
    if name == "large":
        torch.manual_seed(0)
        model = auto.from_config(transformers.AutoConfig.from_pretrained(models.SMOLLM2, **LARGE))
    else:
        model = auto.from_pretrained(models.SMOLLM2)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(models.SMOLLM2).save_pretrained(folder)


def build(checkpoint: Path, folder: Path, precision: str = "int4") -> None:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
    paths = ["-i", checkpoint, "-o", folder, "-c", folder.with_name("cache")]
    options = ["-p", precision, "--extra_options", "hf_token=false"]
    subprocess.run([*builder, *paths, *options], check=True, capture_output=True)


def with_float_activations(folder: Path) -> Path:
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    for each in (x for node in model.graph.node for x in node.attribute):
        if each.name == "accuracy_level":
            each.i = 0
    onnx.save(model, path := folder / "float_activations.onnx")
    return path


def gguf_of(folder: Path) -> Path:
    if not (path := folder / "model.gguf").exists():
        _write_gguf(folder, staged := path.with_suffix(".part"))
        staged.rename(path)
    return path


def _write_gguf(folder: Path, path: Path) -> None:
    import gguf

    graph = onnx.load(folder / "model.onnx").graph
    arrays = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    config = json.loads((folder / "genai_config.json").read_text())["model"]
    sizes = config["decoder"]
    heads, groups, depth = (
        sizes[x] for x in ("num_attention_heads", "num_key_value_heads", "head_size")
    )
    products = iter(
        _q4_0(*map(arrays.get, x.input[1:3])) for x in graph.node if x.op_type == "MatMulNBits"
    )
    norms = iter(arrays[x.input[-1]] for x in graph.node if "LayerNorm" in x.op_type)
    tensors = {}
    for layer in range(sizes["num_hidden_layers"]):
        q, k, v = np.split(next(products), [heads * depth, (heads + groups) * depth])
        own = {"attn_q": _in_pairs(q, depth), "attn_k": _in_pairs(k, depth), "attn_v": v}
        own |= {x: next(products) for x in ("attn_output", "ffn_gate", "ffn_up", "ffn_down")}
        own |= {x: next(norms) for x in ("attn_norm", "ffn_norm")}
        tensors |= {f"blk.{layer}.{name}": x for name, x in own.items()}
    tensors |= {"token_embd": next(products), "output_norm": next(norms)}

    out = gguf.GGUFWriter(path, "llama")
    out.add_block_count(sizes["num_hidden_layers"])
    out.add_context_length(config["context_length"])
    out.add_embedding_length(sizes["hidden_size"])
    out.add_feed_forward_length(len(tensors["blk.0.ffn_up"]))
    out.add_head_count(heads)
    out.add_head_count_kv(groups)
    out.add_rope_freq_base(1e5)
    out.add_layer_norm_rms_eps(1e-5)
    out.add_tokenizer_model("none")
    out.add_vocab_size(config["vocab_size"])
    for name, x in tensors.items():
        kind = gguf.GGMLQuantizationType.Q4_0 if x.dtype == np.uint8 else None
        out.add_tensor(f"{name}.weight", x, raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def _q4_0(packed: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A block is its scale and 16 bytes, each with two codes that are 16 apart."""
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1, 32)
    halves = scales.astype(np.float16).reshape(len(packed), -1, 1).view(np.uint8)
    blocks = np.concatenate([halves, codes[..., :16] | codes[..., 16:] << 4], -1)
    return blocks.reshape(len(packed), -1)


def _in_pairs(rows: np.ndarray, depth: int) -> np.ndarray:
    """llama.cpp rotates neighbours, and not the halves of a head."""
    return rows.reshape(-1, 2, depth // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
