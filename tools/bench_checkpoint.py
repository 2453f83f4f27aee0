#!/usr/bin/env python3
"""Times saves and resumes against plain writes and copies of as many bytes, in one run.

Usage: tools/bench_checkpoint.py [--trainer PROGRAM] [--folder FOLDER] [OVERRIDE ...]
The job is conf=gpt2_124m on made-up tokens, with short steps. It prints one JSON object.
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
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BYTES_PER_PARAMETER = 12  # a weight and two moments, in fp32
BLOCK = 4 << 20

Json = dict[str, Any]


@dataclass(frozen=True)
class Trainer:
    command: list[str]
    run_dir: Path

    def run(self, *overrides: str) -> Json:
        """Returns summary.json."""
        command = [*self.command, f"run.dir={self.run_dir.name}", *overrides]
        done = subprocess.run(command, cwd=self.run_dir.parent, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr)
        summary: Json = json.loads((self.run_dir / "summary.json").read_text())
        return summary

    def forget(self) -> None:
        shutil.rmtree(self.run_dir)
        os.sync()


def noise(size: int) -> memoryview:
    """Bytes that a disk cannot skip as zeros, in pages that are all there."""
    return memoryview(bytearray(random.randbytes(BLOCK)) * (size // BLOCK + 1))[:size]


def time_write(size: int, path: Path) -> float:
    payload = noise(size)
    start = time.perf_counter()
    with path.open("wb") as file:
        for first in range(0, size, BLOCK):
            file.write(payload[first : first + BLOCK])
        file.flush()
        os.fsync(file.fileno())
    seconds = time.perf_counter() - start
    path.unlink()
    os.sync()
    return seconds


def time_copy(size: int) -> float:
    source, target = noise(size), noise(size)
    start = time.perf_counter()
    target[:] = source
    return time.perf_counter() - start


def start_of(summary: Json) -> dict[str, float]:
    """What the slowest and the largest rank took."""
    ranks = summary["ranks"]
    return {
        "load_s": max(rank["phases"]["load"]["seconds"] for rank in ranks),
        "peak_rss_bytes": max(rank["peak_rss_bytes"] for rank in ranks),
        "device_peak_bytes": max(
            phase["device_peak_bytes"] for rank in ranks for phase in rank["phases"].values()
        ),
    }


def measure_round(trainer: Trainer) -> dict[str, float]:
    """Each save is timed next to its baseline, as a disk's speed drifts."""
    fresh = trainer.run("train.steps=1", "checkpoint.async=false")
    size = BYTES_PER_PARAMETER * fresh["parameters"]
    figures = {"state_bytes": size, "sync_save_s": fresh["saves"][0]["stall_seconds"]}
    figures["write_and_fsync_s"] = time_write(size, trainer.run_dir / "plain")

    resumed = trainer.run("train.steps=2", "checkpoint.async=false")
    trainer.forget()
    for name, summary in (("fresh", fresh), ("resume", resumed)):
        figures |= {f"{name}_{key}": value for key, value in start_of(summary).items()}

    # The first snapshot of a process takes new pages; later ones reuse them.
    first, later = trainer.run("train.steps=2", "checkpoint.async=true")["saves"]
    trainer.forget()
    return figures | {
        "async_first_stall_s": first["stall_seconds"],
        "async_stall_s": later["stall_seconds"],
        "async_save_s": later["seconds"],
        "memory_copy_s": time_copy(size),
    }


def summarize(rounds: list[dict[str, float]]) -> Json:
    medians = {key: statistics.median(one[key] for one in rounds) for key in rounds[0]}
    pairs = [
        ("sync_save_s", "write_and_fsync_s"),
        ("async_stall_s", "memory_copy_s"),
        ("async_first_stall_s", "memory_copy_s"),
        ("resume_load_s", "fresh_load_s"),
        ("resume_peak_rss_bytes", "fresh_peak_rss_bytes"),
        ("resume_device_peak_bytes", "fresh_device_peak_bytes"),
    ]
    ratios = {f"{ours} / {base}": round(medians[ours] / medians[base], 3) for ours, base in pairs}
    return {"ratios": ratios, "medians": medians, "rounds": rounds}


def main() -> None:
    root = Path(__file__).resolve().parent.parent
    parser = argparse.ArgumentParser(description="Times saves and resumes against baselines.")
    parser.add_argument("--trainer", type=Path, default=root / "build/trainer")
    parser.add_argument("--folder", type=Path, default=root / "build", help="on the disk to time")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("overrides", nargs="*", help="of conf=gpt2_124m")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=arguments.folder.resolve()) as name:
        folder = Path(name)
        (folder / "tokens.bin").write_bytes(array.array("H", list(range(256)) * 64).tobytes())
        job = ["conf=gpt2_124m", "data.path=tokens.bin", "data.seq_len=32", "checkpoint.every=1"]
        command = [str(arguments.trainer.resolve()), *job, "train.global_batch_size=2"]
        trainer = Trainer([*command, *arguments.overrides], folder / "run")
        rounds = [measure_round(trainer) for _ in range(arguments.rounds)]
    print(json.dumps(summarize(rounds), indent=2))


if __name__ == "__main__":
    main()
