"""OpenAI's Whisper tiny (MIT), converted for faster-whisper without torch."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

_FILES = ["model.safetensors", "config.json", "generation_config.json", "tokenizer.json"]


def converted():
    """The model's folder, beside Hugging Face's cache. The first use downloads 150 MB."""
    from huggingface_hub import cached_assets_path, snapshot_download

    cache = cached_assets_path("voice-supervisor", "tests")
    folder = cache / "whisper-tiny-int8"
    if not folder.exists():
        draft = Path(tempfile.mkdtemp(dir=cache))
        _convert(Path(snapshot_download("openai/whisper-tiny", allow_patterns=_FILES)), draft)
        draft.rename(folder)
    return folder


def _read_safetensors(path):
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = bytearray(file.read())  # writable, since it is quantized in place
    header.pop("__metadata__", None)
    assert {entry["dtype"] for entry in header.values()} == {"F32"}
    return {
        name.removeprefix("model."): np.frombuffer(
            data[slice(*entry["data_offsets"])], "<f4"
        ).reshape(entry["shape"])
        for name, entry in header.items()
    }


def _convert(source, target):
    from ctranslate2.specs import WhisperSpec
    from tokenizers import Tokenizer

    config = json.loads((source / "config.json").read_bytes())
    generation = json.loads((source / "generation_config.json").read_bytes())
    weights = _read_safetensors(source / "model.safetensors")
    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    _fill(spec, weights)

    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    spec.register_vocabulary([tokenizer.id_to_token(n) for n in range(config["vocab_size"])])
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.alignment_heads = generation["alignment_heads"]
    spec.config.lang_ids = sorted(generation["lang_to_id"].values())
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
    shutil.copyfile(source / "tokenizer.json", target / "tokenizer.json")


def _fill(spec, weights):
    def norm(part, name):
        part.gamma = weights[f"{name}.weight"]
        part.beta = weights[f"{name}.bias"]

    def linear(part, *names):
        part.weight = np.concatenate([weights[f"{name}.weight"] for name in names])
        zeros = np.zeros(len(part.weight) // len(names), np.float32)  # keys have no bias
        part.bias = np.concatenate([weights.get(f"{name}.bias", zeros) for name in names])

    def attention(part, name, *fused):
        norm(part.layer_norm, f"{name}_layer_norm")
        for layer, group in zip(part.linear, [*fused, ["out"]], strict=True):
            linear(layer, *(f"{name}.{each}_proj" for each in group))

    for side, half in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        half.position_encodings.encodings = weights[f"{side}.embed_positions.weight"]
        norm(half.layer_norm, f"{side}.layer_norm")
        for number, layer in enumerate(half.layer):
            name = f"{side}.layers.{number}"
            attention(layer.self_attention, f"{name}.self_attn", ["q", "k", "v"])
            if side == "decoder":
                attention(layer.attention, f"{name}.encoder_attn", ["q"], ["k", "v"])
            norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
            linear(layer.ffn.linear_0, f"{name}.fc1")
            linear(layer.ffn.linear_1, f"{name}.fc2")
    linear(spec.encoder.conv1, "encoder.conv1")
    linear(spec.encoder.conv2, "encoder.conv2")
    spec.decoder.embeddings.weight = weights["decoder.embed_tokens.weight"]
    spec.decoder.projection.weight = weights["decoder.embed_tokens.weight"].copy()
