"""Makes the model files with llama.cpp's own tools, in the converter's environment."""

import sys

import gguf
import numpy as np
from common import FORMATS, MODELS, PROGRAMS, TOOLS, finish, model, on_cpu


def convert(path):
    script = PROGRAMS / "convert_hf_to_gguf.py"
    finish([sys.executable, script, TOOLS / "model", "--outtype", "f16", "--outfile", path])


def narrow(path):
    """One narrow layer of random weights, and a small vocabulary.

    A token takes much the same calls and little arithmetic, so the network's share can be seen.
    """
    layers, vocabulary, width = 1, 512, 64
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(vocabulary)
    writer.add_tokenizer_model("none")
    norms, matrices = ["output_norm"], {"token_embd": vocabulary}
    for layer in range(layers):
        norms += [f"blk.{layer}.{part}_norm" for part in ("attn", "ffn")]
        parts = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
        matrices |= {f"blk.{layer}.{part}": width for part in parts}
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    random = np.random.default_rng(0)
    for name, rows in matrices.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.02, (rows, width)).astype("f2"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make(name, path):
    match name:
        case "F16":
            convert(path)
        case "narrow":
            narrow(path)
        case _:
            on_cpu("llama-quantize", model("F16"), path, name)


if __name__ == "__main__":
    MODELS.mkdir(parents=True, exist_ok=True)
    for name in (*FORMATS, "narrow"):
        if not model(name).exists():
            print(f"making {model(name)}", flush=True)
            partial = model(name).with_suffix(".partial")
            make(name, partial)
            partial.rename(model(name))
