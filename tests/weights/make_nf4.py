"""Writes nf4.json: bitsandbytes' NF4 codes, scales and values for a few small matrices."""

import json
from pathlib import Path

import bitsandbytes
import torch
from bitsandbytes.functional import dequantize_4bit, get_4bit_type, quantize_4bit


def record(weight: torch.Tensor) -> dict[str, object]:
    packed, state = quantize_4bit(weight, blocksize=64, quant_type="nf4")
    pairs = packed.flatten()
    return {
        "shape": list(weight.shape),
        "weight": weight.flatten().tolist(),
        "codes": torch.stack([pairs >> 4, pairs & 15], 1).flatten()[: weight.numel()].tolist(),
        "scales": state.absmax.tolist(),
        "values": dequantize_4bit(packed, state).flatten().tolist(),
    }


def seeded(rows: int, cols: int) -> torch.Tensor:
    return (torch.randn(rows, cols) * 64).round() / 1024


torch.manual_seed(0)
aligned = seeded(2, 128)
aligned[0, 64:] = 0
levels = get_4bit_type("nf4", device="cpu")
ties = (levels[:-1] + levels[1:]) / 2
aligned[1, :31] = torch.cat([ties, torch.nextafter(ties, torch.ones(15)), torch.ones(1)])
# The blocks of the other two cross the rows' ends, and their last block is short.
matrices = [record(weight) for weight in (aligned, seeded(3, 48), seeded(10, 9))]
content = {"bitsandbytes": bitsandbytes.__version__, "matrices": matrices}
Path(__file__).with_name("nf4.json").write_text(json.dumps(content, separators=(",", ":")) + "\n")
