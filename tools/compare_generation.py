#!/usr/bin/env python3
"""Times greedy generation on the CPU against Transformers', in turns, and compares the texts.

Usage: tools/compare_generation.py [--trainer PROGRAM] [--model NAME] [--tokens N] [--threads N]
Both are timed from their first token to their last. It needs torch and transformers, and prints one
JSON object.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT = "Once upon a time"


@dataclass(frozen=True)
class Sample:
    text: str
    seconds: float


class Stopwatch:
    """A streamer, which `generate` hands the prompt and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def run_trainer(command: list[str]) -> Sample:
    text, times = b"", []
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        assert process.stdout
        while piece := os.read(process.stdout.fileno(), 4096):
            times.append(time.perf_counter())
            text += piece
        if process.wait() != 0 or len(times) < 2:
            log.seek(0)
            sys.exit(f"{log.read()}the trainer failed, or made too few tokens to time")
    return Sample(text.decode(errors="replace"), times[-1] - times[0])


def run_transformers(model: Any, tokenizer: Any, tokens: int) -> Sample:
    prompt, watch = tokenizer(PROMPT, return_tensors="pt"), Stopwatch()
    with torch.inference_mode():
        ids = model.generate(**prompt, max_new_tokens=tokens, do_sample=False, streamer=watch)[0]
    if ids[-1] == tokenizer.eos_token_id:
        sys.exit(f"the text ends after {len(watch.times) - 2} tokens; lower --tokens")
    whole, start = tokenizer.decode(ids), tokenizer.decode(prompt.input_ids[0])
    return Sample(whole[len(start) :], watch.times[-1] - watch.times[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", default="build/trainer")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(args.model, clean_up_tokenization_spaces=False)
    run_transformers(model, tokenizer, 2)  # its weights are mapped, and read when first used
    command = [args.trainer, "conf=finetune", "mode=generate", "device=cpu"]
    command += [f"model.pretrained={args.model}", f"launcher.threads={args.threads}"]
    command += [f"generate.prompt={PROMPT}", f"generate.max_new_tokens={args.tokens}"]
    command += ["generate.temperature=0"]
    pairs = [
        (run_trainer(command), run_transformers(model, tokenizer, args.tokens))
        for _ in range(args.rounds)
    ]
    for ours, theirs in pairs:
        if ours.text != theirs.text:
            sys.exit(f"the texts differ:\n{ours.text!r}\n{theirs.text!r}")
    timed = args.tokens - 1
    result = {
        "trainer_tokens_per_s": statistics.median(timed / ours.seconds for ours, _ in pairs),
        "transformers_tokens_per_s": statistics.median(timed / it.seconds for _, it in pairs),
        "ratio": statistics.median(theirs.seconds / ours.seconds for ours, theirs in pairs),
    }
    print(json.dumps({key: round(value, 2) for key, value in result.items()}))


if __name__ == "__main__":
    main()
