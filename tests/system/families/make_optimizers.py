"""Records what PyTorch makes of parameter groups, frozen tensors and Muon, on make.py's models.
Usage: python make_optimizers.py"""

import json
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch
from make import BATCH, FAMILIES, Json, draw
from transformers import AutoConfig, AutoModelForCausalLM

LR = 1e-2


@dataclass
class Case:
    family: str
    optimizer: str = "adamw"
    groups: list[Json] = field(default_factory=list)
    freeze: list[str] = field(default_factory=list)

    def overrides(self) -> list[str]:
        entries = (",".join(f"{k}:{json.dumps(v)}" for k, v in g.items()) for g in self.groups)
        groups = ",".join("{" + entry + "}" for entry in entries)
        words = [f"optim.lr={LR}", f"optim.name={self.optimizer}", f"optim.groups=[{groups}]"]
        return [*words, f"train.freeze={json.dumps(self.freeze)}"]

    def rates(self, name: str, weight: torch.Tensor) -> Json:
        group = next((g for g in self.groups if fnmatchcase(name, g["match"])), {})
        decay = group.get("weight_decay", 0.1 if weight.dim() >= 2 else 0.0)
        return {"lr": LR * group.get("lr_scale", 1), "weight_decay": decay}


GROUPS: list[Json] = [
    {"match": "*.0.self_attn.k_proj.*", "lr_scale": 0},
    {"match": "*.k_proj.*", "lr_scale": 3, "weight_decay": 2},
    {"match": "*.up_proj.weight", "weight_decay": 5},
    {"match": "*norm.weight", "lr_scale": 0.5, "weight_decay": 1},
    {"match": "model.layers.1.*", "lr_scale": 0.25},
]
CASES = {
    "groups": Case("qwen2", groups=GROUPS),
    "frozen below": Case("llama3", freeze=["*.embed_tokens.*", "model.layers.0.*", "*.o_proj.*"]),
    "frozen between": Case("gpt2", freeze=["*.wpe.*", "*.h.0.*", "*.c_fc.weight", "*.ln_f.bias"]),
    "muon gpt2": Case("gpt2", "muon"),
    "muon llama": Case("llama3", "muon"),
    "muon groups": Case("qwen2", "muon", GROUPS, ["*.0.mlp.down_proj.*"]),
}


def matrices(name: str, tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Views of the matrices in a block's weight. GPT-2 keeps q, k and v side by side."""
    return tensor.detach().chunk(3 if "c_attn" in name else 1, dim=1)


def record(case: Case) -> Json:
    model: Any = AutoModelForCausalLM.from_config(AutoConfig.for_model(**FAMILIES[case.family]))
    samples = draw(model)
    for name, weight in model.named_parameters():
        weight.requires_grad_(not any(fnmatchcase(name, pattern) for pattern in case.freeze))
    trained = {name: w for name, w in model.named_parameters() if w.requires_grad}
    hidden = {
        name: matrices(name, weight)
        for name, weight in trained.items()
        if case.optimizer == "muon" and weight.dim() == 2 and (".h." in name or ".layers." in name)
    }
    rest = [
        {"params": [w]} | case.rates(name, w) for name, w in trained.items() if name not in hidden
    ]
    optimizers: list[Any] = [torch.optim.AdamW(rest, betas=(0.9, 0.95), eps=1e-8)]
    if hidden:
        groups = [{"params": list(m)} | case.rates(name, m[0]) for name, m in hidden.items()]
        optimizers.append(torch.optim.Muon(groups, adjust_lr_fn="match_rms_adamw"))

    start = {name: weight.detach().clone() for name, weight in trained.items()}
    losses, norms = [], []
    for rows in samples.split(BATCH):
        logits = model(rows[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
        loss.backward()
        losses.append(round(loss.item(), 7))
        norms.append(round(torch.nn.utils.clip_grad_norm_(trained.values(), 1.0).item(), 7))
        for name, views in hidden.items():
            for view, grad in zip(views, matrices(name, trained[name].grad), strict=True):
                view.grad = grad
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()
    moved = [
        [name, round((weight - start[name]).norm().item(), 6)]
        for name, weight in trained.items()
        if weight.dim() == 2
    ]
    curves = {"loss": losses, "grad_norm": norms, "moved": moved}
    return {"family": case.family, "overrides": case.overrides()} | curves


def main() -> None:
    answers = {name: record(case) for name, case in CASES.items()}
    Path(__file__).with_name("optimizers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
