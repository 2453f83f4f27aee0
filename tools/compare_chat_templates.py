#!/usr/bin/env python3
"""Checks the trainer's text, ids and targets on every stock chat template that `trl` ships.

Needs transformers and trl, and the driver: ninja -C build render_chats. Text and ids must be
Transformers'. The targets must be those of an oracle that works another way than the trainer: it
renders each turn's prompt, and finds each message by words that only it has. Where trl's
`*_training` twin writes the same text, the targets must also agree with its generation blocks.
Each template gets a small tokenizer that has its control tokens.
"""

import argparse
import datetime
import importlib.util
import itertools
import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parent.parent
Json = dict[str, Any]

CONTROL_TOKEN = re.compile(r"<[|\uff5c][^<>\s'\"{}]+>|<\w+\|>|</?[a-z_]+>|\[/?[A-Z_]+\]")
# The stop tokens of the models' generation_config.json, which trl does not ship.
STOPS = """<|im_end|> <|eot_id|> <|eom_id|> <end_of_turn> <turn|> <|tool_response> <|eot|>
<|END_OF_TURN_TOKEN|> <\uff5cend▁of▁sentence\uff5c> <|return|> <|call|>
<end_of_utterance> </assistant> <|content_model_end_sampling|>""".split()
GENERATION = re.compile(r"{%-?\s*generation")
WORD = re.compile(r"Zq\d+")
REASONING = ("Zq20", "Zq21")


def says(role: str, content: str, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def calls(*numbers: int, content: str = "", **more: Any) -> Json:
    made = [
        {
            "id": f"call0000{number}",
            "type": "function",
            "function": {"name": "look", "arguments": {"at": f'Zq5{number} "é"', "n": 1.5}},
        }
        for number in numbers
    ]
    return says("assistant", content, tool_calls=made, **more)


def result(number: int) -> Json:
    return says("tool", f"Zq6{number}", name="look", tool_call_id=f"call0000{number}")


PARAMETERS = {
    "type": "object",
    "properties": {
        "at": {"type": "string", "description": "A place <é>.", "enum": ["a", "b"]},
        "n": {"type": "number", "description": "How far.", "default": 2},
        "tags": {"type": "array", "description": "Any.", "items": {"type": "string"}},
    },
    "required": ["at"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "look", "description": "Looks.", "parameters": PARAMETERS},
    }
]
ASK, ANSWER = says("user", "Why Zq10"), says("assistant", "Zq11 is why, Zq12")
AGAIN, REPLY = says("user", " And\nZq13"), says("assistant", "\nZq14 日本 e\u0301 Zq15")
RECORDS: dict[str, Json] = {
    "one turn": {"messages": [ASK, ANSWER]},
    "system": {"messages": [says("system", "Be Zq16"), ASK, ANSWER, AGAIN, REPLY]},
    "three turns": {
        "messages": [ASK, ANSWER, AGAIN, REPLY, says("user", "Zq17"), says("assistant", "Zq18")]
    },
    "empty answer": {"messages": [ASK, says("assistant", ""), AGAIN, REPLY]},
    "last is user": {"messages": [ASK, ANSWER, AGAIN]},
    "reasoning": {
        "messages": [
            ASK,
            {**ANSWER, "reasoning_content": "Zq20"},
            AGAIN,
            {**REPLY, "reasoning": "Zq21"},
        ]
    },
    "inline reasoning": {"messages": [ASK, says("assistant", "<think>\nZq20\n</think>\n\nZq11")]},
    "no thinking": {
        "messages": [ASK, ANSWER, AGAIN, REPLY],
        "chat_template_kwargs": {"enable_thinking": False},
    },
    "thinking": {
        "messages": [ASK, ANSWER, AGAIN, {**REPLY, "reasoning_content": "Zq21"}],
        "chat_template_kwargs": {"enable_thinking": True},
    },
    "tool": {"messages": [ASK, calls(1), result(1), ANSWER, AGAIN, REPLY], "tools": TOOLS},
    "tool rounds": {
        "messages": [
            ASK,
            calls(1, reasoning_content="Zq20"),
            result(1),
            calls(2),
            result(2),
            REPLY,
        ],
        "tools": TOOLS,
    },
    "two calls": {"messages": [ASK, calls(1, 2), result(1), result(2), REPLY], "tools": TOOLS},
    "call with text": {
        "messages": [ASK, calls(1, content="Zq22"), result(1), REPLY],
        "tools": TOOLS,
    },
    "empty result": {
        "messages": [ASK, calls(1), {**result(1), "content": ""}, REPLY],
        "tools": TOOLS,
    },
    "empty question": {"messages": [ASK, ANSWER, says("user", ""), REPLY]},
    "last is call": {"messages": [ASK, calls(1, content="Zq22")], "tools": TOOLS},
}


def with_parts(record: Json) -> Json:
    messages = [
        {**one, "content": [{"type": "text", "text": one["content"]}]} for one in record["messages"]
    ]
    return {**record, "messages": messages}


def with_string_arguments(record: Json) -> Json:
    copy: Json = json.loads(json.dumps(record))
    for message in copy["messages"]:
        for call in message.get("tool_calls", []):
            function = call["function"]
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return copy


@dataclass
class Peer:
    """Transformers, with one template."""

    source: str
    tokenizer: Any
    stops: list[int]
    closers: list[int]  # also those that end a turn without stopping generation

    @staticmethod
    def of(source: str) -> "Peer":
        pipeline = Tokenizer.from_file(str(ROOT / "tests/tokenizer/tokenizers/qwen2.json"))
        found = set(CONTROL_TOKEN.findall(source))
        pipeline.add_special_tokens(sorted(found | {"<|user|>", "<|assistant|>", "<|system|>"}))
        stops = ["</s>", *(token for token in STOPS if token in found)]
        if "<|observation|>" in found:  # GLM
            stops += ["<|user|>", "<|observation|>"]
        if "<|end|>" in found and "<|return|>" not in found:  # Phi
            stops.append("<|end|>")
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=pipeline, bos_token="<s>", eos_token="</s>"
        )
        ids = [pipeline.token_to_id(token) for token in stops]
        return Peer(source, tokenizer, ids, [*ids, pipeline.token_to_id("<|end|>")])

    def apply(self, record: Json, source: str | None = None, **options: Any) -> Any:
        return self.tokenizer.apply_chat_template(
            record["messages"],
            tools=record.get("tools"),
            chat_template=source or self.source,
            **record.get("chat_template_kwargs", {}),
            **options,
        )

    def text(self, record: Json, **options: Any) -> str | None:
        try:
            return str(self.apply(record, tokenize=False, **options))
        except Exception:  # A template may raise anything.
            return None

    def generation_mask(self, record: Json, source: str) -> list[int]:
        marked = self.apply(record, source, return_assistant_tokens_mask=True, return_dict=True)
        return list(marked["assistant_masks"])

    def tokens_of_words(self, text: str, message: Json) -> list[int]:
        """The last token of each of the message's words that the text has."""
        encoding = self.tokenizer(text, add_special_tokens=False)
        words = WORD.findall(json.dumps(message))
        ends = [text.rindex(word) + len(word) - 1 for word in words if word in text]
        return sorted(encoding.char_to_token(end) for end in ends)

    def header_end(self, record: Json, turn: int, text: str, ids: list[int], after: int) -> int:
        """The first token after the turn's prompt, which is compared from its last word on."""
        earlier = {**record, "messages": record["messages"][:turn]}
        prompt = self.text(earlier, add_generation_prompt=True) or ""
        word = WORD.findall(prompt)[-1]
        tail = prompt[prompt.rindex(word) + len(word) :]
        if turn > 1 and prompt == self.text(earlier):
            # With no prompt after a tool's result, any header there is the usual one.
            first = {**record, "messages": record["messages"][:1]}
            usual = self.text(first, add_generation_prompt=True) or ""
            tail += usual.removeprefix(self.text(first) or "")
        at = self.tokens_of_words(text, {"": word})[0] + 1
        tail_ids = self.tokenizer.encode(tail, add_special_tokens=False)
        while tail_ids and ids[at : at + 1] == tail_ids[:1]:
            tail_ids, at = tail_ids[1:], at + 1
        tail = self.tokenizer.decode(tail_ids)  # whose first token the text may split otherwise
        controls = {key: str(token) for key, token in self.tokenizer.added_tokens_decoder.items()}
        while at < len(ids) and tail.startswith(piece := self.tokenizer.decode([ids[at]])):
            if ids[at] not in controls and tail.startswith(tuple(controls.values())):
                break
            tail, at = tail[len(piece) :], at + 1
        return max(at, after)

    def expected_mask(self, record: Json, text: str, ids: list[int]) -> list[int]:
        mask = [0] * len(ids)
        end = 0
        for turn, message in enumerate(record["messages"]):
            if message["role"] != "assistant":
                continue
            begin = self.header_end(record, turn, text, ids, end)
            last = max([begin, *self.tokens_of_words(text, message)])
            closers = (at for at in range(last, len(ids)) if ids[at] in self.closers)
            end = 1 + next(closers, len(ids) - 1)
            mask[begin:end] = [1] * (end - begin)
        return mask

    def shown(self, ids: list[int], mask: list[int]) -> str:
        edges = [0, *(at for at in range(1, len(ids)) if mask[at] != mask[at - 1]), len(ids)]
        parts = [
            ("⟦{}⟧" if mask[begin] else "{}").format(self.tokenizer.decode(ids[begin:end]))
            for begin, end in itertools.pairwise(edges)
        ]
        whole = "".join(parts)
        return repr(whole[max(whole.find("Zq10"), 0) :])


def usable_form(peer: Peer, record: Json) -> tuple[Json, str] | None:
    """The record as it is, or else in a form that the template takes, with its text."""
    for form in (record, with_string_arguments(record), with_parts(record)):
        text = peer.text(form)
        if text is not None and "Zq10" in text:
            return form, text
    return None


def twin_fault(peer: Peer, twin: str, record: Json, ours: Json) -> str | None:
    """Twins follow other rules for white space, control tokens, reasoning and the prompt."""
    mask = peer.generation_mask(record, twin)
    first = {**record, "messages": [record["messages"][0]]}
    prompt = (peer.text(first, add_generation_prompt=True) or "").rpartition("Zq10")[2]
    pairs = zip(ours["ids"], mask, ours["is_target"], strict=False)
    for (theirs, mine), run in itertools.groupby(pairs, lambda one: one[1:]):
        text = peer.tokenizer.decode([one[0] for one in run], skip_special_tokens=True).strip()
        if theirs != mine and text and not (text in REASONING if mine else text in prompt):
            return f"the twin has {peer.shown(ours['ids'], [*mask, 0])}"
    return None


def is_resumed(text: str) -> bool:
    """Gemma 4 writes a call's text after its result. There only the sides of words are checked."""
    return 0 <= text.find("Zq61") < text.find("Zq22")


def fault_in(peer: Peer, record: Json, text: str, ours: Json) -> str | None:
    if ours["text"] != text:
        return f"the text is {ours['text']!r}, not {text!r}"
    ids = list(peer.apply(record, return_dict=False))
    if GENERATION.search(peer.source):
        mask = peer.generation_mask(record, peer.source)
    else:
        last = record["messages"][-1]
        after = max([0, *peer.tokens_of_words(text, {"": WORD.findall(text)[-1]})])
        if last["role"] == "assistant" and not set(ids[after:]) & set(peer.closers):
            ids.append(peer.stops[0])
        mask = peer.expected_mask(record, text, ids)
    if ours["ids"] != ids:
        return "the ids differ"
    for message in record["messages"]:
        for token in peer.tokens_of_words(text, message):
            if ours["is_target"][token] != (message["role"] == "assistant"):
                return f"the text of a message of the {message['role']} is on the wrong side"
    if ours["is_target"] == mask or is_resumed(text):
        return None
    return f"the oracle has {peer.shown(ids, mask)}"


def run_driver(driver: Path, name: str, peer: Peer, records: list[Json]) -> Json:
    job = {
        "name": name,
        "files": {
            "tokenizer.json": peer.tokenizer.backend_tokenizer.to_str(),
            "tokenizer_config.json": json.dumps({"bos_token": "<s>", "eos_token": "</s>"}),
            "chat_template.jinja": peer.source,
        },
        "stop_ids": peer.stops,
        "date": datetime.date.today().isoformat(),
        "records": records,
    }
    done = subprocess.run(
        [driver], input=json.dumps(job), capture_output=True, text=True, check=True
    )
    answer = json.loads(done.stdout)
    return {"results": [answer] * len(records), **answer}


def check(path: Path, driver: Path, show: bool, counts: Counter[str]) -> str:
    """Gives the template's verdict: right, refused or wrong."""
    peer = Peer.of(path.read_text())
    twin_path = path.with_stem(path.stem + "_training")
    has_twin = twin_path.exists() and not GENERATION.search(peer.source)
    twin = twin_path.read_text() if has_twin else None
    prompt = {"messages": [ASK, ANSWER, AGAIN], "add_generation_prompt": True}
    answer = run_driver(driver, path.stem, peer, [*RECORDS.values(), prompt])
    *results, prompted = answer["results"]
    verdicts = set()
    if (ends := answer.get("end_of_turn_ids")) == [] or not set(ends or []) <= set(peer.stops):
        print(f"{path.stem}: its turns are said to end at {peer.tokenizer.decode(ends)!r}")
        verdicts.add("wrong")
    for (case, record), ours in zip(RECORDS.items(), results, strict=True):
        usable = usable_form(peer, record)
        if usable is None:
            verdict, fault = ("refused by both", None) if "error" in ours else ("wrong", "accepted")
        elif "error" in ours:
            verdict, fault = "refused", ours["error"]
        else:
            fault = fault_in(peer, *usable, ours)
            if not fault and twin and peer.text(usable[0], source=twin) == usable[1]:
                counts["also compared with a twin"] += 1
                fault = twin_fault(peer, twin, usable[0], ours)
            verdict = "wrong" if fault else "right"
        counts[verdict] += 1
        verdicts.add(verdict)
        if fault or (show and "ids" in ours):
            marked = peer.shown(ours["ids"], ours["is_target"]) if "ids" in ours else ""
            print(f"{path.stem}, {case}: {verdict} {marked}" + (f"\n    {fault}" if fault else ""))
    form = (usable_form(peer, prompt) or (prompt, ""))[0]
    if prompted.get("ids") != peer.apply(form, add_generation_prompt=True, return_dict=False):
        print(f"{path.stem}: the prompt's ids differ")
        verdicts.add("wrong" if "ids" in prompted else "refused")
    return next((one for one in ("wrong", "refused") if one in verdicts), "right")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="templates, such as qwen3 (default: all)")
    parser.add_argument("--driver", type=Path, default=ROOT / "build/tools/render_chats")
    parser.add_argument("--show", action="store_true", help="print each text with its targets")
    arguments = parser.parse_args()
    package = importlib.util.find_spec("trl")
    if package is None or package.origin is None:
        parser.error("trl is not installed: pip install trl")
    folder = Path(package.origin).parent / "chat_templates"
    stock = sorted(path.stem for path in folder.glob("*.jinja") if "_training" not in path.stem)
    if unknown := set(arguments.names) - set(stock):
        parser.error(f"trl has no stock template named {', '.join(sorted(unknown))}")
    conversations: Counter[str] = Counter()
    templates = Counter(
        check(folder / f"{name}.jinja", arguments.driver, arguments.show, conversations)
        for name in arguments.names or stock
    )
    print(f"Templates: {dict(templates)}\nConversations: {dict(conversations)}")
    return int(templates["wrong"] > 0 or templates["right"] < 0.95 * templates.total())


if __name__ == "__main__":
    sys.exit(main())
