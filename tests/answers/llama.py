"""A real OpenAI-compatible server: llama.cpp's, with a small model from the hub."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import requests
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(path):
    folder = Path(
        snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"], ignore_patterns="*/*")
    )
    sizes, vocabulary = (json.loads((folder / name).read_text()) for name in ("config.json", "vocab.json"))
    writer, n_layers = gguf.GGUFWriter(path, "llama"), sizes["num_hidden_layers"]
    writer.add_block_count(n_layers)
    writer.add_context_length(sizes["max_position_embeddings"])
    writer.add_embedding_length(sizes["hidden_size"])
    writer.add_feed_forward_length(sizes["intermediate_size"])
    writer.add_head_count(sizes["num_attention_heads"])
    writer.add_head_count_kv(sizes["num_key_value_heads"])
    writer.add_rope_freq_base(sizes["rope_theta"])
    writer.add_layer_norm_rms_eps(sizes["rms_norm_eps"])
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if own.startswith("<|") else gguf.TokenType.NORMAL for own in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    names, head = (
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, n_layers),
        sizes["hidden_size"] // sizes["num_attention_heads"],
    )
    for name, weight in load_file(folder / "model.safetensors").items():
        # llama.cpp rotates neighbours, where the hub's model rotates halves.
        if "q_proj" in name or "k_proj" in name:
            weight = weight.unflatten(0, (-1, 2, head // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, [".weight"]), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(program, folder, key):
    """Yields its base URL."""
    write_gguf(folder / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--port {port} --host 127.0.0.1 --threads 1 --ctx-size 512 --parallel 1 --api-key {key}"
    command = [program, "--model", folder / "model.gguf", *options.split()]
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            while True:
                assert server.poll() is None, (folder / "server.log").read_text()[-2000:]
                with suppress(requests.ConnectionError):
                    if requests.get(f"http://127.0.0.1:{port}/health", timeout=30).ok:
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
