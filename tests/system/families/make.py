"""Records what Transformers makes of a tiny model of each family, with the weights and tokens that
tiny_models.cpp draws. Usage: python make.py [NAME ...]"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

Json = dict[str, Any]

SEED, VOCABULARY, CONTEXT = 5, 101, 32
STEPS, BATCH, SEQ_LEN = 10, 4, 24
PROMPT, NEW_TOKENS = "LIGHTHOUSES", 30  # together they outgrow the context

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
YARN = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 16}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "factor": 4.0,
    "short_factor": [1.0, 1.2, 1.5, 2.0],
    "long_factor": [2.0, 3.0, 5.0, 8.0],
    "original_max_position_embeddings": SEQ_LEN,  # training is just short, and generation is both
}
# Each is spelled as that family's config.json files are, and leans on its defaults.
FAMILIES: dict[str, Json] = {
    "gpt2": {"model_type": "gpt2", "vocab_size": VOCABULARY, "n_positions": CONTEXT}
    | {"n_embd": 32, "n_layer": 2, "n_head": 4}
    | {"embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0},
    "llama2": SIZES | {"model_type": "llama", "num_key_value_heads": 4, "rope_scaling": None},
    "llama3": SIZES | {"model_type": "llama", "rope_parameters": LLAMA3_ROPE},
    "smollm2": SIZES
    | {"model_type": "llama", "tie_word_embeddings": True, "pad_token_id": 2}
    | {"rope_theta": 100000, "rms_norm_eps": 1e-5},
    "mistral": SIZES | {"model_type": "mistral", "sliding_window": 7},
    "qwen2": SIZES
    | {"model_type": "qwen2", "rope_theta": 1e6}
    | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": SIZES
    | {"model_type": "qwen3", "tie_word_embeddings": True, "use_sliding_window": True}
    | {"sliding_window": 13, "layer_types": ["sliding_attention", "full_attention"]},
    "qwen3_moe": SIZES
    | {"model_type": "qwen3_moe", "head_dim": 16, "rope_theta": 1e6, "rope_scaling": None}
    | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    | {"norm_topk_prob": True, "router_aux_loss_coef": 0.05, "mlp_only_layers": []},
    "qwen3_moe_mixed": SIZES
    | {"model_type": "qwen3_moe", "num_hidden_layers": 4, "moe_intermediate_size": 16}
    | {"num_local_experts": 4, "num_experts_per_tok": 2}
    | {"decoder_sparse_step": 2, "mlp_only_layers": [3]},
    "mixtral": SIZES
    | {"model_type": "mixtral", "num_local_experts": 4, "sliding_window": 9}
    | {"router_aux_loss_coef": 0.02, "router_jitter_noise": 0.0},
    "olmoe": SIZES
    | {"model_type": "olmoe", "num_experts": 4, "num_experts_per_tok": 2, "clip_qkv": 1.5},
    "olmo2": SIZES | {"model_type": "olmo2", "rope_theta": 500000, "rope_scaling": None},
    "olmo3": SIZES
    | {"model_type": "olmo3", "sliding_window": 6, "head_dim": 16}
    | {"layer_types": ["sliding_attention", "full_attention"]}
    | {
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
            "full_attention": YARN | {"rope_theta": 20.0, "attention_factor": 1.2},
        }
    },
    "gemma3": SIZES
    | {"model_type": "gemma3_text", "head_dim": 16, "query_pre_attn_scalar": 24}
    | {"sliding_window": 7, "sliding_window_pattern": 2, "rope_local_base_freq": 100}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "final_logit_softcapping": None},
    "phi3": SIZES
    | {"model_type": "phi3", "pad_token_id": 3, "sliding_window": 20, "partial_rotary_factor": 0.75}
    | {"original_max_position_embeddings": 16}
    | {"rope_scaling": {"type": "longrope", "short_factor": [1, 1.5, 2], "long_factor": [3, 5, 9]}},
    "smollm3": SIZES
    | {"model_type": "smollm3", "pad_token_id": 4, "no_rope_layer_interval": 2}
    | {"use_sliding_window": True, "sliding_window": 11},
    "yarn": SIZES
    | {"model_type": "qwen2", "head_dim": 16, "rope_theta": 20.0}
    | {"rope_scaling": YARN | {"beta_fast": 1.5, "beta_slow": 0.4, "truncate": False}},
    "longrope": SIZES | {"model_type": "llama", "rope_parameters": LONGROPE},
}


def published(model: Any) -> list[tuple[str, torch.Tensor]]:
    """Views of the weights, under their names in files, which have no stacks of experts."""
    mixtral = model.config.model_type == "mixtral"
    gate, up, down = ("w1", "w3", "w2") if mixtral else ("gate_proj", "up_proj", "down_proj")
    views = []
    for name, weight in model.named_parameters():
        name = name.replace(".mlp.", ".block_sparse_moe.") if mixtral else name
        if weight.dim() < 3:
            views.append((name, weight.data))
            continue
        stack, kind = name.rsplit(".", 1)
        layers = [down] if kind == "down_proj" else [gate, up]
        for expert, matrix in enumerate(weight.data):
            parts = zip(layers, matrix.chunk(len(layers)), strict=True)
            views += [(f"{stack}.{expert}.{layer}.weight", part) for layer, part in parts]
    return views


def draw(model: Any) -> torch.Tensor:
    """Fills the weights from std::mt19937's numbers, and returns the samples that follow."""
    random = np.random.RandomState(SEED)

    def numbers(count: int) -> torch.Tensor:
        return torch.from_numpy(random.randint(0, 1 << 32, count, np.uint32).astype(np.int64))

    for name, weight in published(model):
        mean = 1 if weight.dim() == 1 and name.endswith("weight") else 0
        weight.copy_((mean + numbers(weight.numel()) % 2049 / 4096 - 0.25).view_as(weight))
    coins, values = numbers(2 * (STEPS * BATCH * SEQ_LEN + 1)).view(-1, 2).T
    tokens = torch.where(coins % 12 == 0, values % VOCABULARY, values % 9)
    return tokens.unfold(0, SEQ_LEN + 1, SEQ_LEN)


def continuation(model: Any) -> list[int]:
    """The greedy tokens, with no cache."""
    ids = list(PROMPT.encode())
    for _ in range(NEW_TOKENS):
        best = model(torch.tensor([ids[-CONTEXT:]]), use_cache=False).logits[0, -1].topk(2)
        assert best.values[0] - best.values[1] > 1e-4, "rounding could decide; change the seed"
        ids.append(int(best.indices[0]))
    return ids[-NEW_TOKENS:]


def train(model: Any, samples: torch.Tensor) -> Json:
    weights = list(model.parameters())
    groups = [
        {"params": [w for w in weights if w.dim() >= 2], "weight_decay": 0.1},
        {"params": [w for w in weights if w.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.95), eps=1e-8)
    losses, aux_losses, norms = [], [], []
    for rows in samples.split(BATCH):
        logits = model(rows[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
        loss.backward()
        if coefficient := getattr(model.config, "router_aux_loss_coef", 0):
            alone = [model(row[None, :-1], output_router_logits=True).aux_loss for row in rows]
            aux_loss = torch.stack(alone).mean()
            (coefficient * aux_loss).backward()
            aux_losses.append(round(aux_loss.item(), 7))
        losses.append(round(loss.item(), 7))
        norms.append(round(torch.nn.utils.clip_grad_norm_(weights, 1.0).item(), 7))
        optimizer.step()
        optimizer.zero_grad()
    row = [round(value, 7) for value in model.get_input_embeddings().weight[0].tolist()]
    record = {"loss": losses, "grad_norm": norms, "first_embedding": row}
    return record | ({"aux_loss": aux_losses} if aux_losses else {})


def main() -> None:
    for name in sys.argv[1:] or FAMILIES:
        text = json.dumps(FAMILIES[name])
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(text)))
        samples = draw(model)
        record = {
            "config": text,
            "seed": SEED,
            "tensors": [[key, weight.shape] for key, weight in published(model)],
            "prompt": PROMPT,
            "continuation": continuation(model),
        } | train(model, samples)
        Path(__file__).with_name(f"{name}.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
