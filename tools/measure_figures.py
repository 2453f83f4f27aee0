#!/usr/bin/env python3
"""Measures this machine's figures for `trainer mode=plan plan.gpu=FILE`, and writes that file.

It profiles a few steps of some small models, and fits a rate to each class of kernel. With several
ranks it also measures the link between two of them. Use a quiet machine.
"""

import argparse
import array
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Call = tuple[str, float, float]  # a kernel's class, its FLOPs and its bytes

PROFILED_STEPS = 3
VOCABULARY = 1000  # of the data; each model has at least as many tokens
KNOWN_GPUS = ["h200", "a100", "l40s", "b200", "h100"]


def llama(width: int, heads: int, mlp: int, vocabulary: int, recipe: str = "llama") -> list[str]:
    sizes = {
        "recipe": recipe,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": max(2, heads // 4),
        "intermediate_size": mlp,
        "vocab_size": vocabulary,
        "num_hidden_layers": 2,
        "max_position_embeddings": 8192,
    }
    return [f"model.{key}={value}" for key, value in sizes.items()]


def gpt2(width: int, heads: int, vocabulary: int, dropout: float) -> list[str]:
    sizes = {"n_embd": width, "n_head": heads, "vocab_size": vocabulary, "n_layer": 2}
    rates = dict.fromkeys(["embd_pdrop", "attn_pdrop", "resid_pdrop"], dropout)
    return ["model.recipe=gpt2", *(f"model.{k}={v}" for k, v in (sizes | rates).items())]


def experts(count: int, width: int) -> list[str]:
    sizes = {"num_experts": count, "num_experts_per_tok": 4, "moe_intermediate_size": width}
    return [f"model.{key}={value}" for key, value in sizes.items()]


def batch(samples: int, tokens: int) -> list[str]:
    sizes = [f"train.{kind}_batch_size={samples}" for kind in ("global", "micro")]
    return [*sizes, f"data.seq_len={tokens}"]


def kernel_jobs(device: str) -> list[list[str]]:
    """Wide and narrow shapes of each family, so that the two parts of a rate can be told apart."""
    if device == "cpu":
        wide = llama(512, 8, 1408, 4096) + batch(1, 640)
        shapes = [
            wide,
            gpt2(192, 4, 2000, 0) + batch(8, 96),
            gpt2(192, 4, 2000, 0.1) + batch(4, 96),
            llama(192, 4, 512, 1000, "qwen3_moe") + experts(12, 160) + batch(3, 160),
        ]
        precisions = ["train.precision=fp32", "train.precision=bf16"]
        return [[*shape, precision] for shape in shapes for precision in precisions] + [
            [*wide, "fp8.enabled=true"]
        ]
    wide = llama(4096, 32, 14336, 32000) + batch(2, 4096)
    narrow = gpt2(768, 12, 50304, 0) + batch(16, 1024)
    variants = ["train.attention=auto", "train.attention=native", "fp8.enabled=true"]
    return [[*shape, variant] for shape in (wide, narrow) for variant in variants] + [
        llama(2048, 16, 6144, 32000, "qwen3_moe") + experts(32, 768) + batch(2, 4096),
        [*narrow, "fsdp.cpu_offload=true", "optim.precision=bf16"],
    ]


@dataclass(frozen=True)
class Profile:
    """Of rank 0 in a typical step."""

    seconds: dict[Call, float]  # of all such calls together
    counts: dict[Call, float]
    idle_seconds: float  # outside its kernels


@dataclass(frozen=True)
class Machine:
    trainer: Path
    device: str
    ranks: int
    threads: int

    def output(self, words: list[str], name: str) -> Json | None:
        """A JSON file of the job's folder, or None if the job needs FP8 and the GPU has none."""
        with tempfile.TemporaryDirectory() as folder:
            tokens = random.Random(0).choices(range(VOCABULARY), k=1 << 16)
            Path(folder, "tokens.bin").write_bytes(array.array("H", tokens).tobytes())
            config = {
                "device": self.device,
                "launcher": {"threads": self.threads},
                "data": {"path": "tokens.bin"},
                "train": {"steps": 1 + PROFILED_STEPS, "recompute": "none"},
                "checkpoint": {"enabled": False},
                "run": {"dir": "run"},
            }
            Path(folder, "job.yaml").write_text(json.dumps(config))
            command = [str(self.trainer), "conf=job.yaml", *words]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if "has no FP8" in done.stderr:
                return None
            if done.returncode != 0:
                sys.exit(f"{' '.join(command)} exited {done.returncode}:\n{done.stderr}")
            result: Json = json.loads(Path(folder, "run", name).read_text())
            return result

    def profile(self, words: list[str]) -> Profile:
        profiled = ["profile.enabled=true", f"profile.steps={PROFILED_STEPS}", "profile.ranks=0"]
        trace = self.output([*words, *profiled], "profile-trace.json")
        if trace is None:
            return Profile({}, {}, 0)
        seconds: dict[Call, list[float]] = defaultdict(lambda: [0.0] * PROFILED_STEPS)
        counts: Counter[Call] = Counter()
        steps = [event for event in trace["traceEvents"] if event.get("cat") == "step"]
        idle = [1e-6 * step["dur"] for step in steps]
        for event in trace["traceEvents"]:
            if event.get("cat") != "kernel":
                continue
            index = sum(step["ts"] <= event["ts"] for step in steps[1:])
            facts = event["args"]
            call = (facts["class"] or "copy", facts["flops"], facts["bytes"])
            if event["name"].endswith("+GELU"):
                call = (facts["class"], 0, 0)  # out of the fit, as a plan prices GELU apart
            seconds[call][index] += 1e-6 * event["dur"]
            idle[index] -= 1e-6 * event["dur"] if facts["class"] else 0
            counts[call] += 1
        return Profile(
            {call: statistics.median(times) for call, times in seconds.items()},
            {call: count / PROFILED_STEPS for call, count in counts.items()},
            statistics.median(idle),
        )

    def profiles(self) -> list[Profile]:
        """CPU ranks share caches and memory, so as many copies of each job run at once."""
        copies = self.ranks if self.device == "cpu" else 1
        with ThreadPoolExecutor(copies) as pool:
            jobs = kernel_jobs(self.device)
            return [one for job in jobs for one in pool.map(self.profile, [job] * copies)]

    def link(self, launch_us: float) -> Json:
        """Tensor parallelism waits for each collective, so its idle time is theirs."""
        base = "cpu" if self.device == "cpu" else "h100"
        thin = ["model.head_dim=16", "launcher.nproc=2", "parallel.tensor=2"]
        large = (1024, 2) if self.device == "cpu" else (8192, 16)
        terms = []
        for width, samples, tokens in ((32, 1, 16), (*large, 512)):
            job = llama(width, 2, 32, VOCABULARY) + batch(samples, tokens)
            job += [*thin, "parallel.sequence=true"]
            profile = self.profile(job)
            waited = profile.idle_seconds - 1e-6 * launch_us * sum(profile.counts.values())
            with tempfile.NamedTemporaryFile("w", suffix=".yaml") as unit:
                # With a latency of one second, the estimate counts the messages.
                json.dump({"base": base, "node": {"gb_per_s": 1e7, "latency_us": 1e6}}, unit)
                unit.flush()
                plan = (
                    self.output([*job, "mode=plan", f"plan.gpu='{unit.name}'"], "plan.json") or {}
                )
            messages = plan["estimate"]["seconds"]["communication"]
            terms.append((max(waited, 1e-9), messages, plan["ranks"][0]["step"]["sent_bytes"]))
        (short, few, _), (long, many, sent) = terms
        latency = short / few
        return {
            "gb_per_s": 1e-9 * sent / max(long - many * latency, long / 2),
            "latency_us": 1e6 * latency,
        }

    def description(self) -> Json:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
        if self.device == "cpu":
            name = f"CPU with launcher.threads={self.threads}"
            return {"base": "cpu", "name": name, "memory": f"{memory // self.ranks}MiB"}
        if not shutil.which("nvidia-smi"):
            sys.exit("nvidia-smi is not on PATH, so the GPU's name and memory are not known")
        query = ["--query-gpu=name,memory.total,memory.reserved", "--format=csv,noheader,nounits"]
        gpus = subprocess.check_output(["nvidia-smi", *query], text=True).splitlines()
        name, total, reserved = (field.strip() for field in gpus[0].split(","))
        return {
            "base": next((gpu for gpu in KNOWN_GPUS if gpu in name.lower()), "h100"),
            "name": name,
            "memory": f"{int(total) - (int(reserved) if reserved.isdigit() else 0)}MiB",
            "host_memory": f"{memory}MiB",
            "node_size": len(gpus),
        }

    def figures(self) -> Json:
        figures = self.description()
        profiles = self.profiles()
        by_class: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
        for profile in profiles:
            for (name, flops, size), seconds in profile.seconds.items():
                count = profile.counts[name, flops, size]
                if size > 0 and seconds > 0:
                    by_class[name].append((1e-12 * flops * count, 1e-9 * size * count, seconds))
        copies = by_class.pop("copy", [])
        streamed = [work for works in by_class.values() for work in works if work[0] == 0]
        gaps = [one.idle_seconds / sum(one.counts.values()) for one in profiles if one.counts]
        figures["launch_us"] = max(1e6 * statistics.median(gaps), 0)
        figures["memory_gb_per_s"] = fit(streamed)["gb_per_s"]
        if self.device != "cpu":
            figures["host_gb_per_s"] = fit(copies)["gb_per_s"]
        if self.ranks > 1:
            figures["node"] = self.link(figures["launch_us"])
        figures["kernels"] = [{"class": name, **fit(by_class[name])} for name in sorted(by_class)]
        return figures


def fit(works: list[tuple[float, float, float]]) -> dict[str, float]:
    """Fits seconds = TFLOP / tflops + GB / gb_per_s to (TFLOP, GB, seconds) by least squares.

    Each relative error counts in proportion to its time.
    """
    flops, size, seconds = (sum(column) for column in zip(*works, strict=True))
    if flops == 0:
        return {"gb_per_s": size / seconds}
    ff, fb, bb = (sum(w[i] * w[j] / w[2] for w in works) for i, j in ((0, 0), (0, 1), (1, 1)))
    determinant = ff * bb - fb * fb
    per_flop, per_byte = flops * bb - size * fb, size * ff - flops * fb
    # Shapes that are much alike cannot tell the two parts apart.
    if determinant <= 0.05 * ff * bb or per_flop <= 0 or per_byte <= 1e-6 * determinant:
        return {"tflops": flops / seconds}
    # Least squares in this form falls a little short of the total.
    scale = (flops * per_flop + size * per_byte) / seconds
    return {"tflops": scale / per_flop, "gb_per_s": scale / per_byte}


def to_yaml(figures: Json) -> str:
    def text(value: object) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key}: {text(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "".join(f"\n  - {text(item)}" for item in value)
        return json.dumps(float(f"{value:.4g}") if isinstance(value, float) else value)

    return "".join(f"{key}: {text(value)}\n" for key, value in figures.items()).replace(" \n", "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the YAML file to write")
    default = Path(__file__).resolve().parent.parent / "build/trainer"
    parser.add_argument("--trainer", type=Path, default=default)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--ranks", type=int, default=1, help="that share this machine")
    arguments = parser.parse_args()
    if not arguments.trainer.is_file():
        parser.error(f"there is no {arguments.trainer}; run tools/build, or give --trainer")
    if arguments.ranks < 1:
        parser.error("--ranks must be at least 1")
    if arguments.file.is_dir() or not os.access(arguments.file.parent, os.W_OK):
        parser.error(f"cannot write {arguments.file}; name a file in a folder that exists")
    threads = max(1, len(os.sched_getaffinity(0)) // arguments.ranks)
    machine = Machine(arguments.trainer.resolve(), arguments.device, arguments.ranks, threads)
    arguments.file.write_text(to_yaml(machine.figures()))


if __name__ == "__main__":
    main()
