#!/usr/bin/env python3
"""Writes expected.json: what Transformers makes of the snippets and templates in this folder.

Needs transformers. Each line of snippets.txt is a template, with ⏎ for a line break.
"""

import json
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import _compile_jinja_template

HERE = Path(__file__).resolve().parent
CONTROLS = ["<open>", "<shut>", "<ask>", "<say>", "<got>", "<fin>", "<call>", "<mull>", "</mull>"]
VARIABLES = {
    "word": " Héllo wörld\n",
    "numbers": [3, 1, 2],
    "people": [{"name": "bo", "age": 7, "pet": {"kind": "cat"}}, {"name": "Al", "age": None}],
    "schema": {"type": "array", "items": {"b": 1.0, "a": [True, None, 'é"\n<\x01😀']}, "e": {}},
}


def says(role: str, content: str, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


CALL = {"type": "function", "function": {"name": "tide", "arguments": {"at": "Oban"}}}
RECORDS: dict[str, Any] = {
    "plain": {
        "messages": [
            says("system", "Be brief."),
            says("user", "Hi"),
            says("assistant", " Hello. ", reasoning="Greet."),
            says("user", "Cafe\u0301 日本?"),
            says("assistant", "Oui", reasoning="Agree."),
        ]
    },
    "tools": {
        "messages": [
            says("user", "Tide?"),
            says("assistant", "", tool_calls=[CALL]),
            says("tool", "High"),
            says("assistant", "It is high."),
        ],
        "tools": [{"type": "function", "function": {"name": "tide", "description": "<é>"}}],
    },
}


def rendered(snippet: str) -> str | None:
    try:
        return str(_compile_jinja_template(snippet).render(**VARIABLES))
    except Exception:  # A template may raise anything.
        return None


def ids_of(name: str) -> dict[str, Any]:
    pipeline = Tokenizer.from_file(str(HERE.parent / f"tokenizers/{name}.json"))
    pipeline.add_special_tokens([AddedToken(token, normalized=False) for token in CONTROLS])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=pipeline, bos_token="<s>", eos_token="</s>"
    )
    return {
        f"{path.stem} {case}": tokenizer.apply_chat_template(
            record["messages"],
            tools=record.get("tools"),
            chat_template=path.read_text(),
            return_dict=False,
        )
        for path in sorted(HERE.glob("*.jinja"))
        for case, record in RECORDS.items()
    }


def main() -> None:
    snippets = [
        line.replace("⏎", "\n") for line in (HERE / "snippets.txt").read_text().splitlines()
    ]
    expected = {
        "variables": VARIABLES,
        "snippets": [[snippet, rendered(snippet)] for snippet in snippets],
        "controls": CONTROLS,
        "records": RECORDS,
        "ids": {name: ids_of(name) for name in ("qwen2", "llama2")},
    }
    text = json.dumps(expected, ensure_ascii=False, separators=(",", ":"))
    (HERE / "expected.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
