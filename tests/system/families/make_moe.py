"""Records what PyTorch makes of a mixture of experts: on conversations that are each run alone,
with Muon, and with adapters on the experts, which the trainer draws.
Usage: python make_moe.py TRAINER"""

import copy
import json
import tempfile
from pathlib import Path

import torch
from make import BATCH, FAMILIES, draw, published
from make_chat import labelled, make_tokenizer, next_token, train
from make_tuning import adapter
from safetensors.torch import load_file
from torch.func import functional_call
from torch.nn.functional import cross_entropy
from transformers import AutoConfig, AutoModelForCausalLM

FOLDER = Path(__file__).parent
LORA_SCALE = 3


def with_aux_loss(model, batch):
    loss, logged = next_token()(model, batch)
    alone = [model(ids[None, :-1], output_router_logits=True).aux_loss for ((ids, _),) in batch]
    aux_loss = torch.stack(alone).mean()
    return loss + model.config.router_aux_loss_coef * aux_loss, logged | {"aux_loss": aux_loss}


def load_of(model, rows):
    """The picks of the busiest and the idlest expert, as multiples of an even share."""
    config = model.config
    picks = [
        logits.topk(config.num_experts_per_tok)
        .indices.flatten()
        .bincount(minlength=config.num_experts)
        for logits in model(rows[:, :-1], output_router_logits=True).router_logits
    ]
    shares = torch.stack(picks) / picks[0].double().mean()
    return {"expert_load_max": [shares.max().item()], "expert_load_min": [shares.min().item()]}


def follow(model, samples, leaves, optimizers):
    """Trains `leaves`, from which leaves.weights() makes the model's parameters."""
    curves = {"loss": [], "grad_norm": []}
    for rows in samples.split(BATCH):
        logits = functional_call(model, leaves.weights(), (rows[:, :-1],)).logits
        loss = cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
        loss.backward()
        curves["loss"].append(round(loss.item(), 7))
        norm = torch.nn.utils.clip_grad_norm_(leaves.trained.values(), 1.0)
        curves["grad_norm"].append(round(norm.item(), 7))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return curves


class Leaves:
    """The model's tensors as files have them, one for each expert, with any adapters."""

    def __init__(self, model, adapters=None):
        self.model = model
        self.base = {name: weight.clone() for name, weight in published(model)}
        self.trained = adapters or self.base
        for tensor in self.trained.values():
            tensor.requires_grad_()

    def merged(self, name):
        layer = "base_model.model." + name.removesuffix(".weight")
        if f"{layer}.lora_A.weight" not in self.trained:
            return self.base[name]
        down, up = (self.trained[f"{layer}.lora_{side}.weight"] for side in "AB")
        return self.base[name] + LORA_SCALE * up @ down

    def weights(self):
        weights = {}
        for name, weight in self.model.named_parameters():
            if weight.dim() < 3:
                weights[name] = self.merged(name)
                continue
            stack, kind = name.rsplit(".", 1)
            layers = ["down"] if kind == "down_proj" else ["gate", "up"]
            names = [f"{stack}.{e}.{x}_proj.weight" for e in range(len(weight)) for x in layers]
            weights[name] = torch.cat([self.merged(each) for each in names]).view_as(weight)
        return weights


def adamw(tensors):
    groups = [{"params": [w], "weight_decay": 0.1 if w.dim() >= 2 else 0.0} for w in tensors]
    return torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.95), eps=1e-8)


def muon(model, samples):
    leaves = Leaves(model)
    hidden = {n: w for n, w in leaves.base.items() if w.dim() == 2 and ".layers." in n}
    rest = adamw(w for name, w in leaves.base.items() if name not in hidden)
    matrices = torch.optim.Muon(list(hidden.values()), lr=1e-3, adjust_lr_fn="match_rms_adamw")
    return follow(model, samples, leaves, [rest, matrices])


def lora(model, samples, folder):
    copy.deepcopy(model).save_pretrained(folder)
    tokens = torch.cat([samples[0, :1], samples[:, 1:].flatten()])
    tokens.numpy().astype("<u2").tofile(folder / "tokens.bin")
    adapters = load_file(adapter(folder, "fresh", "optim.lr=0") / "adapter_model.safetensors")
    assert any(".experts.3.up_proj." in name for name in adapters)
    return follow(model, samples, Leaves(model, adapters), [adamw(adapters.values())])


def main():
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**FAMILIES["qwen3_moe"]))
    samples = draw(model)
    tokenizer = make_tokenizer()
    lines = json.loads((FOLDER / "chat.json").read_text())["chats"].splitlines()
    turns = [[labelled(tokenizer, json.loads(line)["messages"])] for line in lines]
    with tempfile.TemporaryDirectory() as scratch:
        answers = {
            "chats": train(model, turns, with_aux_loss),
            "load": load_of(model, samples[:BATCH]),
            "muon": muon(model, samples),
            "lora": lora(model, samples, Path(scratch)),
        }
    (FOLDER / "moe.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
