"""Records what AutoTokenizer makes of this folder's tokenizers with other files beside them, and
checks that it gives the trained ids for each one's export. Usage: python make_auto.py TRAINER"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

Json = dict[str, Any]

HERE = Path(__file__).parent
TEXTS = [
    "a<think>b </think> <sep> c  <pad>  d<img>e<x1> <x2>the lamp </s> <tool> <s>",
    "\ufb01ne \u2460 x\u00b2 \uff2c\uff41\uff4d\uff50 "
    "caf\u00e9 cafe\u0301 \u212b \u00a0\u2026 \u3392",
]


def token(content: str, **options: bool) -> Json:
    flags = dict.fromkeys(["lstrip", "normalized", "rstrip", "single_word", "special"], False)
    return {"content": content} | flags | options


def config(**keys: Any) -> Json:
    return {"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"} | keys}


def listing(*tokens: Json) -> Json:
    return {str(1000 + 2 * at): each for at, each in enumerate(tokens)}


# A tokenizer, and the files beside it. A "normalizer" replaces the one in tokenizer.json.
LOADING: list[tuple[str, Json]] = [
    ("qwen2", config(added_tokens_decoder=listing(token("<think>"), token("</think>")))),
    ("gpt2", config(added_tokens_decoder=listing(token("<pad>"), token("<tool>", lstrip=True)))),
    ("llama2", config(added_tokens_decoder=listing(token("<sep>", normalized=True)))),
    ("gpt2", config(eos_token="<sep>", pad_token="<x2>", bos_token="<x1>", image_token="<img>")),
    ("mistral", config(additional_special_tokens=["<x2>", "<x1>"], sep_token="lamp")),
    ("llama3", config(extra_special_tokens=["<x2>"], additional_special_tokens=["<x1>"])),
    (
        "llama3",
        config(extra_special_tokens={"a_token": "<x2>"}, additional_special_tokens=["<x1>"]),
    ),
    ("gpt2", config(eos_token={"__type": "AddedToken"} | token("<sep>", rstrip=True))),
    ("llama2", config(sep_token="<x1>") | {"added_tokens.json": {"<sep>": 901, "<x1>": 900}}),
    (
        "gpt2",
        config(eos_token="</s>")
        | {
            "special_tokens_map.json": {"eos_token": "<sep>", "additional_special_tokens": ["<x1>"]}
        },
    ),
    (
        "gpt2",
        config(eos_token="</s>", added_tokens_decoder={})
        | {"special_tokens_map.json": {"eos_token": "<s>", "pad_token": "<x1>"}}
        | {"added_tokens.json": {"<sep>": 900}},
    ),
    *(("unknown", config() | {"normalizer": form}) for form in ("NFKC", "NFKD", "NFD")),
    ("mistral", config() | {"normalizer": "NFKC"}),
]
# Each of these classes builds a pipeline of its own.
CLASSES = {"gpt2": "GPT2Tokenizer", "llama": "LlamaTokenizer", "qwen2": "Qwen2Tokenizer"}


def write_tokenizer(folder: Path, name: str, files: Json) -> None:
    pipeline = json.loads((HERE / f"{name}.json").read_text())
    if "normalizer" in files:
        pipeline["normalizer"] = {"type": files["normalizer"]}
    for file, value in (files | {"tokenizer.json": pipeline}).items():
        (folder / file).write_text(json.dumps(value, sort_keys=True))


def ids_of(folder: Path, texts: list[str], **options: bool) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(folder, **options)
    return tokenizer(texts, add_special_tokens=False).input_ids


def export(folder: Path, model_type: str) -> Path:
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    more = {"intermediate_size": 8, "num_key_value_heads": 2, "vocab_size": 600}
    ids = {"bos_token_id": 1, "eos_token_id": 2}
    model = AutoConfig.for_model(model_type, **sizes, **more, **ids)
    AutoModelForCausalLM.from_config(model).save_pretrained(folder)
    job = ["conf=finetune", f"model.pretrained={folder}", "mode=export", f"export.dir={folder}/out"]
    subprocess.run([sys.argv[1], *job], check=True, capture_output=True)
    return folder / "out"


def record_loading(folder: Path, name: str, files: Json) -> Json:
    write_tokenizer(folder, name, files)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = ids_of(folder, TEXTS)
    assert ids_of(export(folder, "llama"), TEXTS) == ids, (name, files)
    answers = {"size": len(tokenizer), "eos": tokenizer.eos_token_id, "ids": ids}
    return {"tokenizer": name, "files": files} | answers


def record_export(folder: Path, name: str, model_type: str, expected: Json) -> Json:
    files = config(tokenizer_class=CLASSES[model_type])
    write_tokenizer(folder, name, files)
    out = export(folder, model_type)
    trained = expected["tokenizers"][name]
    for trusts in (False, True):
        assert ids_of(out, expected["texts"], trust_remote_code=trusts) == trained["ids"], name
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tokenizer(expected["texts"][2]).input_ids == trained["prompt"], name
    assert tokenizer.eos_token_id == 2, name
    exported = json.loads((out / "tokenizer_config.json").read_text())
    return {"tokenizer": name, "files": files, "model_type": model_type, "exported": exported}


def main() -> None:
    expected = json.loads((HERE / "expected.json").read_text())
    record: Json = {"texts": TEXTS, "loading": [], "exports": []}
    for name, files in LOADING:
        with tempfile.TemporaryDirectory() as folder:
            record["loading"].append(record_loading(Path(folder), name, files))
    for name in expected["tokenizers"]:
        for model_type in CLASSES:
            with tempfile.TemporaryDirectory() as folder:
                record["exports"].append(record_export(Path(folder), name, model_type, expected))
    text = json.dumps(record, ensure_ascii=False, separators=(",", ":"))
    (HERE / "auto.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
