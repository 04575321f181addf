"""SmolLM2's safetensors to GGUF, with numpy alone: its publisher offers no GGUF of every size."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from omni_nb.core.errors import OmniError
from omni_nb.core.messages import Json
from omni_nb.core.model import ReportProgress

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")

_VOCABULARY = 49152  # other Llama models split text by other rules, and would convert to nonsense
_LARGE = 2e9  # bytes of weights; above this, 4 bits cost little quality and halve the memory
_Kind = gguf.GGMLQuantizationType


def unsupported(name: str) -> OmniError:
    return OmniError(
        f"{name} has no single-file GGUF, and only SmolLM2 models can be converted. Name a GGUF "
        'repository, such as "local:Qwen/Qwen3-0.6B-GGUF", or the path of a .gguf file.'
    )


def check(config_file: Path, name: str) -> None:
    config = _read(config_file)
    shape = (config.get("model_type"), config.get("vocab_size"), config.get("rope_scaling"))
    if shape != ("llama", _VOCABULARY, None):
        raise unsupported(name)


def to_gguf(source: Path, target: Path, progress: ReportProgress) -> None:
    """Write the target whole or not at all. The caller keeps other writers away."""
    config = _read(source / "config.json")
    draft = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(draft, "llama")
    try:
        _add_shape(writer, config)
        _add_vocabulary(writer, source)
        _add_tensors(writer, source, config, partial(progress, f"Converting {target.stem}"))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        draft.replace(target)
    finally:
        writer.close()
        draft.unlink(missing_ok=True)


def _read(file: Path) -> Json:
    return dict(json.loads(file.read_text("utf-8")))


def _add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_vocabulary(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = _read(source / "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)  # also the chat template


def _add_tensors(
    writer: gguf.GGUFWriter, source: Path, config: Json, progress: Callable[[float], None]
) -> None:
    file = source / "model.safetensors"
    size, done = file.stat().st_size, 0
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in _tensors(file):
        if heads := rotated.get(name.split(".")[-2]):
            # Transformers keeps the two halves of each rotary pair apart; llama.cpp interleaves.
            tensor = (
                tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            )
        kind = _Kind.F32 if tensor.ndim == 1 else _Kind.Q4_0 if size > _LARGE else _Kind.Q8_0
        known_as = names.get_name(name, try_suffixes=(".weight",)) or name
        writer.add_tensor(known_as, gguf.quantize(tensor, kind), raw_dtype=kind)
        done += 2 * tensor.size
        progress(done / size)


def _tensors(file: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    raw = np.memmap(file, np.uint8, "r")
    body = 8 + int.from_bytes(bytes(raw[:8]), "little")
    header = json.loads(bytes(raw[8:body]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise unsupported(f"This {entry['dtype']} model")
        start, end = (body + offset for offset in entry["data_offsets"])
        # numpy has no bfloat16, which is the upper half of a float32.
        widened = np.asarray(raw[start:end]).view("<u2").astype("<u4") << 16
        yield name, widened.view("<f4").reshape(entry["shape"])
