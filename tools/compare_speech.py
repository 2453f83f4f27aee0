#!/usr/bin/env python3
"""Compares wav2vec2 here and in Transformers, on speech from espeak-ng.

    tools/compare_speech.py [--model FOLDER_OR_ID] [--threads N] [CHECK ...]

Needs torch, transformers and h5py. Exits 1 if a check misses its target.

The reference runs in float64, but when timed. In float32, rounding in the last block's attention
moves the published model's logits by more than the target.
"""

import argparse
import json
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

RATE = 16000
LR = 1e-5  # at 3e-5, Transformers' own losses move by 2e-2 between float32 and float64
SENTENCES = ["THE SUN IS WARM", "WE WALK HOME", "OPEN THE DOOR PLEASE", "IT WILL RAIN SOON"]
NO_NOISE = dict.fromkeys(
    [f"{place}_dropout" for place in ("feat_proj", "hidden", "attention", "activation", "final")]
    + ["layerdrop", "mask_time_prob"],
    0.0,
)


@dataclass
class Clip:
    path: Path
    text: str

    def samples(self) -> Any:
        with wave.open(str(self.path)) as file:
            return np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)


def write_wave(path: Path, samples: Any) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(np.clip(samples * 32768, -32768, 32767).astype(np.int16).tobytes())


def write_manifest(path: Path, clips: list[Clip]) -> Path:
    lines = [json.dumps({"audio_filepath": clip.path.name, "text": clip.text}) for clip in clips]
    path.write_text("\n".join(lines) + "\n")
    return path


def speak(path: Path, text: str, samples: int | None = None) -> Clip:
    """Saves it at the model's rate, so that both sides hear the same samples."""
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, text.lower()], check=True)
    clip = Clip(path, text)
    with wave.open(str(path)) as file:
        count = file.getnframes() * RATE // file.getframerate()
    write_wave(path, np.fft.irfft(np.fft.rfft(clip.samples()), count)[:samples] / 2)
    return clip


class Reference:
    """Transformers' model, with a frozen feature encoder and this project's optimizer."""

    def __init__(
        self, model: str | Path, dtype: torch.dtype = torch.float64, **settings: float
    ) -> None:
        self.processor = Wav2Vec2Processor.from_pretrained(model)
        self.model, self.loading = Wav2Vec2ForCTC.from_pretrained(
            model, dtype=dtype, output_loading_info=True, **settings
        )
        self.model.freeze_feature_encoder()
        if "wav2vec2.masked_spec_embed" in self.loading["missing_keys"]:
            torch.nn.init.uniform_(self.model.wav2vec2.masked_spec_embed)
        self.trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(
            self.trained, lr=LR, betas=(0.9, 0.95), weight_decay=0, fused=True
        )

    def run(self, clips: list[Clip]) -> Any:
        """The clips have one length, since padding would change this model's results."""
        audio = self.processor.feature_extractor(
            [clip.samples() for clip in clips], sampling_rate=RATE, return_tensors="pt"
        )
        text = self.processor.tokenizer(
            [clip.text for clip in clips], padding=True, return_tensors="pt"
        )
        labels = text.input_ids.masked_fill(text.attention_mask == 0, -100)
        return self.model(audio.input_values.to(self.model.dtype), labels=labels)

    def logits(self, clip: Clip) -> Any:
        self.model.eval()
        with torch.no_grad():
            return self.run([clip]).logits[0].numpy()

    def transcript(self, logits: Any) -> str:
        return str(self.processor.tokenizer.decode(logits.argmax(-1).tolist()))

    def step(self, batches: list[list[Clip]]) -> tuple[float, float]:
        """The loss and the gradient's norm."""
        self.model.train()
        by_label = self.model.config.ctc_loss_reduction == "sum"
        terms = sum(len(c.text) for batch in batches for c in batch) if by_label else len(batches)
        total = 0.0
        for batch in batches:
            loss = self.run(batch).loss / terms
            loss.backward()
            total += loss.item()
        norm = torch.nn.utils.clip_grad_norm_(self.trained, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return total, float(norm)


class Comparison:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.clips = [speak(folder / f"{i}.wav", text) for i, text in enumerate(SENTENCES)]
        self.manifest = write_manifest(folder / "clips.jsonl", self.clips)
        self.passed = True

    def report(self, passed: bool, line: str) -> None:
        print("ok  " if passed else "MISS", line, flush=True)
        self.passed &= passed

    def trainer(self, *words: str) -> str:
        command = [self.options.trainer, "conf=wav2vec2_ctc", "device=cpu"]
        command += [f"model.pretrained='{self.options.model}'"]
        command += [f"launcher.threads={self.options.threads}", *words]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return done.stdout

    def train(self, name: str, *words: str) -> list[dict[str, float]]:
        job = [f"data.path='{self.manifest}'", "data.shuffle=false", "train.global_batch_size=2"]
        job += ["optim.schedule=constant", "optim.warmup_steps=0", "optim.betas=[0.9,0.95]"]
        self.trainer(*job, f"optim.lr={LR}", f"run.dir='{self.folder / name}'", *words)
        lines = (self.folder / name / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def compare_logits(self, name: str, reference: Reference, *words: str) -> None:
        job = ["mode=generate", f"generate.input='{self.manifest}'", "generate.logits=true"]
        ours = [json.loads(line) for line in self.trainer(*job, *words).splitlines()]
        theirs = [reference.logits(clip) for clip in self.clips]
        worst = max(np.abs(a["logits"] - b).max() for a, b in zip(ours, theirs, strict=True))
        self.report(worst < 1e-3, f"{name}: logits differ by {worst:.1e}")
        texts = [line["text"] for line in ours]
        self.report(texts == list(map(reference.transcript, theirs)), f"{name}: heard {texts}")

    def logits(self) -> None:
        exact, rounded = Reference(self.options.model), Reference(self.options.model, torch.float32)
        self.compare_logits("pretrained", exact)
        worst = max(np.abs(exact.logits(clip) - rounded.logits(clip)).max() for clip in self.clips)
        print(f"     Transformers' own in float32 differ by {worst:.1e}")

    def training(self) -> None:
        quiet = [f"model.{key}=0" for key in NO_NOISE]
        ours = [line["loss"] for line in self.train("training", "train.steps=5", *quiet)]
        reference = Reference(self.options.model, **NO_NOISE)
        theirs = [
            reference.step([[clip] for clip in self.clips[step * 2 % 4 :][:2]])[0]
            for step in range(5)
        ]
        worst = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
        self.report(worst < 1e-3, f"5 losses differ by {worst:.1e}: {ours} and {theirs}")

        run = f"run.dir='{self.folder / 'training'}'"
        self.trainer("mode=export", run, f"export.dir='{self.folder / 'export'}'")
        reference = Reference(self.folder / "export")
        self.report(not any(reference.loading.values()), f"export: {reference.loading}")
        self.compare_logits("export", reference, run)

    def loading(self) -> None:
        """A step at a rate too small to move a weight saves what was loaded."""
        first: dict[str, Any] = {}
        for ranks in (1, 2, 3):
            for flag in ("true", "false"):
                job = ["train.steps=1", "train.global_batch_size=1", "optim.lr=1e-60"]
                job += [f"launcher.nproc={ranks}", f"fsdp.ram_efficient_loading={flag}"]
                self.train("loading", *job, "launcher.threads=1")
                run = self.folder / "loading"
                with h5py.File(run / "checkpoints/step-00000001/checkpoint.h5") as file:
                    weights = {name: tensor[...] for name, tensor in file["model"].items()}
                shutil.rmtree(run)
                first = first or weights
                same = all(np.array_equal(weights[name], first[name]) for name in first)
                self.report(same, f"{len(weights)} tensors, {ranks} ranks, efficient={flag}")

    def speed(self) -> None:
        """Clips of one length and no skipped blocks, so that both sides do the same work."""
        text = " ".join(SENTENCES)
        clips = [speak(self.folder / "long.wav", text, 4 * RATE)] * 4
        manifest = write_manifest(self.folder / "long.jsonl", clips)
        job = [f"data.path='{manifest}'", "train.global_batch_size=4", "model.layerdrop=0"]
        lines = self.train("speed", *job, "train.steps=6", "checkpoint.enabled=false")
        ours = statistics.median(line["step_time_s"] for line in lines[1:])
        reference = Reference(self.options.model, torch.float32, layerdrop=0)
        times = []
        for _ in range(6):
            start = time.perf_counter()
            assert math.isfinite(reference.step([clips])[0])
            times.append(time.perf_counter() - start)
        theirs = statistics.median(times[1:])
        self.report(
            theirs / ours >= 1.2,
            f"a step of 4 x 4 s takes {ours:.2f} s, and {theirs:.2f} s in PyTorch: "
            f"{theirs / ours:.2f}x on {self.options.threads} threads",
        )


def main() -> None:
    checks: dict[str, Callable[[Comparison], None]] = {
        "logits": Comparison.logits,
        "training": Comparison.training,
        "loading": Comparison.loading,
        "speed": Comparison.speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(checks)}; all by default")
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--trainer", default=Path(__file__).parent.parent / "build/trainer")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    if unknown := set(options.checks) - set(checks):
        parser.error(f"there is no check {unknown.pop()}")
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(options, Path(folder))
        for name in options.checks or checks:
            checks[name](comparison)
    sys.exit(0 if comparison.passed else 1)


if __name__ == "__main__":
    main()
