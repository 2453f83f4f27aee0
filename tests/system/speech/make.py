"""Writes this folder: two tiny wav2vec2 models, clips, and what Transformers makes of them.

PYTHONPATH=tools python tests/system/speech/make.py
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from compare_speech import NO_NOISE, Clip, Reference, write_manifest, write_wave
from safetensors.torch import save_file
from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

HERE = Path(__file__).parent
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "C", "D", "E", "'"]
TEXTS = {"A BAD CAB": 655, "BEE": 240, "DEED A'D": 420, "ACE": 333, "ADD BE": 590}
SIZES = {
    "vocab_size": len(TOKENS),
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "conv_dim": [6, 8, 16],
    "conv_kernel": [10, 3, 2],
    "conv_stride": [5, 2, 2],
    "num_conv_pos_embedding_groups": 4,
    "mask_time_length": 3,
}
VARIANTS: dict[str, dict[str, Any]] = {
    "base": {"num_conv_pos_embeddings": 8},
    "stable": {
        "num_conv_pos_embeddings": 5,
        "do_stable_layer_norm": True,
        "feat_extract_norm": "layer",
        "conv_bias": True,
        "ctc_loss_reduction": "mean",
    },
}


def write_model(folder: Path, settings: dict[str, Any]) -> None:
    """The base model is spelled as the first ones were, and has no mask embedding."""
    weights = {}
    for name, weight in Wav2Vec2ForCTC(Wav2Vec2Config(**settings)).state_dict().items():
        if folder.name == "base":
            name = name.replace("parametrizations.weight.original0", "weight_g")
            name = name.replace("parametrizations.weight.original1", "weight_v")
        weights[name] = 0.3 * torch.randn(weight.shape) + name.endswith("norm.weight")
    if folder.name == "base":
        del weights["wav2vec2.masked_spec_embed"]
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    for name, content in {
        "config": {"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"], **settings},
        "vocab": {token: number for number, token in enumerate(TOKENS)},
        "preprocessor_config": {"feature_extractor_type": "Wav2Vec2FeatureExtractor"},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content) + "\n")


def expectations(folder: Path, clips: list[Clip]) -> dict[str, Any]:
    reference = Reference(folder, torch.float32, **NO_NOISE)
    reference.optimizer.param_groups[0]["lr"] = 3e-3
    logits = [reference.logits(clip) for clip in clips]
    steps = [reference.step([[clip] for clip in clips]) for _ in range(5)]
    return {
        "logits": [round(float(value), 5) for clip in logits for value in clip.flat],
        "transcripts": "".join(reference.transcript(clip) + "\n" for clip in logits),
        "loss": [step[0] for step in steps],
        "grad_norm": [step[1] for step in steps],
    }


def main() -> None:
    torch.manual_seed(1)
    random = np.random.default_rng(1)
    clips = [Clip(HERE / f"{number}.wav", text) for number, text in enumerate(TEXTS)]
    for clip in clips:
        write_wave(clip.path, random.normal(0.02, 0.1, TEXTS[clip.text]))
    write_manifest(HERE / "clips.jsonl", clips)
    for name, settings in VARIANTS.items():
        write_model(HERE / name, SIZES | settings)
        expected = expectations(HERE / name, clips)
        (HERE / name / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
