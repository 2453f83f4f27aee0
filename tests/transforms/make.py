"""Writes rowwise.json: a linear layer's three matmuls under torchao's rowwise recipe, in fp32."""

import dataclasses
import json
from pathlib import Path

import torch
import torchao
from torchao.float8 import Float8LinearConfig, convert_to_float8_training


def uneven(rows, cols):
    """Multiples of 1/64 whose rows and columns differ in magnitude."""
    scales = 2.0 ** (torch.arange(rows)[:, None] % 5 + torch.arange(cols) % 3)
    return torch.randint(-99, 100, (rows, cols)) / 64 * scales


torch.manual_seed(0)
x, weight, grad = uneven(16, 16).requires_grad_(), uneven(32, 16), uneven(16, 32)
model = torch.nn.Sequential(torch.nn.Linear(16, 32, bias=False))
model[0].weight.data.copy_(weight)
config = dataclasses.replace(Float8LinearConfig.from_recipe_name("rowwise"), emulate=True)
out = convert_to_float8_training(model, config=config)(x)
out.backward(grad)
tensors = {"x": x, "weight": weight, "grad": grad, "out": out}
tensors |= {"grad_x": x.grad, "grad_weight": model[0].weight.grad}
record = {name: tensor.flatten().tolist() for name, tensor in tensors.items()}
text = json.dumps({"torchao": torchao.__version__, **record}, separators=(",", ":"))
Path(__file__).with_name("rowwise.json").write_text(text + "\n")
