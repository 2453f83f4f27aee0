#!/usr/bin/env python3
"""Compares the trainer's ids and speed with the `tokenizers` library's, on one core each.

Needs tokenizers, h5py and numpy. The trainer is timed as a whole process that reads the
tokenizer and writes a prepared file; the library, on the same records, once it has loaded.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import unicodedata
from pathlib import Path

import h5py
import numpy as np
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parent.parent
RECORD_CHARACTERS = 4000


def source_code() -> str:
    return "".join(path.read_text() for path in sorted((ROOT / "framework").rglob("*.cpp")))


def drawn_from(pieces: list[str], count: int) -> str:
    """Words of pieces that are neighbours in the list, as the letters of a script are."""
    draw = random.Random(1)
    words = []
    for _ in range(count):
        start = draw.randrange(len(pieces))
        word = draw.choices(pieces[start : start + 40], k=draw.randint(1, 7))
        words.append("".join(word) + draw.choice([" ", " ", " ", "", "\n", "  ", "'s ", ".\n\n"]))
    return "".join(words)


def known_characters() -> list[str]:
    """Those that the system's PCRE2 knows, as grep tells. Ids may differ around newer ones."""
    characters = [chr(code) for code in range(ord(" "), 0x20000)]
    assigned = [c for c in characters if unicodedata.category(c) not in ("Cn", "Cs", "Co")]
    known = subprocess.check_output(
        ["grep", "--text", "--perl-regexp", r"\P{Cn}"],
        input="\n".join(assigned).encode(),
        env={**os.environ, "LC_ALL": "C.UTF-8"},
    )
    kept = known.decode().split("\n")[:-1]
    print(f"{len(kept):,} characters; {len(assigned) - len(kept)} left out as newer than PCRE2")
    return kept


def samples(library: Tokenizer) -> dict[str, str]:
    assigned = known_characters()
    emoji = [c for c in assigned if "\U0001f1e6" <= c <= "\U0001faff"]
    added = [token.content for token in library.get_added_tokens_decoder().values()]
    return {
        "code": source_code(),
        "digits": drawn_from(list("0123456789,.-e") + [c for c in assigned if c.isnumeric()], 9999),
        "scripts": drawn_from(assigned, 100_000),
        "emoji": drawn_from([c + tail for c in emoji for tail in ("", "\u200d", "\ufe0f")], 20_000),
        "special": drawn_from([*added, *(token[:-1] for token in added), "a", " "], 20_000),
    }


def prepare(program: Path, model: Path, source: Path) -> tuple[list[int], float]:
    """The ids that a run on `source` trains on, and the seconds that making them took."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "tokens.h5"
        paths = {
            "data.path": source,
            "data.tokenizer": model.resolve(),
            "data.cache_dir": folder,
            "prepare.output": output,
        }
        command = [str(program.resolve()), "mode=prepare", "launcher.threads=1"]
        command += [f"{key}={json.dumps(str(path))}" for key, path in paths.items()]
        start = time.perf_counter()
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
        if finished.returncode != 0:
            sys.exit(finished.stderr)
        with h5py.File(output) as file:
            first, count = file["spans"][0]
            return file["tokens"][first : first + count].tolist(), seconds


def same_ids(program: Path, model: Path, library: Tokenizer, text: str, folder: Path) -> bool:
    source = folder / "sample.txt"
    source.write_text(text + "\n")
    ours, _ = prepare(program, model, source)
    return bool(np.array_equal(ours, library.encode(text + "\n", add_special_tokens=False).ids))


def speeds(
    program: Path, model: Path, library: Tokenizer, text: str, folder: Path
) -> tuple[float, float]:
    """Megabytes a second: the trainer's, and the library's by its fastest call."""
    texts = [text[at : at + RECORD_CHARACTERS] for at in range(0, len(text), RECORD_CHARACTERS)]
    source = folder / "records.jsonl"
    source.write_text("".join(json.dumps({"text": part}) + "\n" for part in texts))
    _, ours = prepare(program, model, source)
    start = time.perf_counter()
    for at in range(0, len(texts), 64):
        library.encode_batch_fast(texts[at : at + 64])
    theirs = time.perf_counter() - start
    megabytes = len(text.encode()) / 1e6
    return megabytes / ours, megabytes / theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with a tokenizer.json that has an EOS")
    parser.add_argument("--trainer", type=Path, default=ROOT / "build/trainer")
    parser.add_argument("--text", type=Path, help="for the timing; by default, this source code")
    parser.add_argument("--megabytes", type=float, default=20, help="to time; 0 times nothing")
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    library = Tokenizer.from_file(str(options.model / "tokenizer.json"))
    library.no_truncation()
    library.no_padding()

    all_same = True
    with tempfile.TemporaryDirectory() as folder:
        for name, text in samples(library).items():
            same = same_ids(options.trainer, options.model, library, text, Path(folder))
            print(f"{name:8} {len(text.encode()):9,} bytes: {'the same' if same else 'OTHER'} ids")
            all_same &= same
        if options.megabytes > 0:
            text = options.text.read_text() if options.text else source_code()
            text *= max(1, round(options.megabytes * 1e6 / len(text.encode())))
            ours, theirs = speeds(options.trainer, options.model, library, text, Path(folder))
            print(f"trainer {ours:.1f} MB/s, tokenizers {theirs:.1f} MB/s: {ours / theirs:.1f}x")
    return 0 if all_same else 1


if __name__ == "__main__":
    sys.exit(main())
