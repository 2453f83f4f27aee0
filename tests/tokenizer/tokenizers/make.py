"""Trains the small tokenizers in this folder, and records what the `tokenizers` library makes of
some texts with each. Usage: python make.py"""

import json
import random
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.models import BPE
from tokenizers.trainers import BpeTrainer

HERE = Path(__file__).parent
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MARK = "\u2581"
TEXTS = [
    "The keeper's lamp isn't lit; THEY'LL say we've slept, and I'M sure they'd know.",
    "def area(r):\n\tif r <= 0:\r\n        return None  # no circle\n\n\n    return 3.14159*r**2\n",
    "1 22 333 4444 1234567890 12,345.678 \u0663\u0664\u0665\u0666 \u00bd \u2167 x\u00b2",
    "灯台の光が見える。 등대의 불빛 Маяк светит Φάρος منارة מגדלור प्रकाशस्तंभ ประภาคาร",
    "😀 👩\u200d👩\u200d👧 🇳🇴 👍🏽 ❤\ufe0f",
    "caf\u00e9 cafe\u0301 \u212b q\u0307\u0323 \u1112\u1161\u11ab \u0344 \ufb01",
    "   a  \u00a0b\u2003\u2003c \u180e\u180e d\u0085\u0085e\u2028\u200b\ufeff\x00\x04\x1c\x7f   ",
    "<s>one</s> <s> two </s></s><s<s>>  <pad>  three <tool><tool>s <tool>s</tool> caf\u00e9s",
    f"aaaaaaaaaaaaaaaaaaaaaaa ========= abababababab <0x41> {MARK}{MARK}x whole",
]


def byte_level(before=(), **options):
    tokenizer = Tokenizer(BPE())
    last = pre.ByteLevel(**{"add_prefix_space": False, **options})
    tokenizer.pre_tokenizer = pre.Sequence([*before, last]) if before else last
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.ByteLevel()
    return tokenizer


def sentence_piece(**options):
    tokenizer = Tokenizer(BPE(unk_token="<unk>", **options))
    tokenizer.pre_tokenizer = pre.Metaspace()
    steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return tokenizer


def train(tokenizer, texts, size, alphabet=(), words=(), **options):
    """`words` join the vocabulary with no merge that makes them."""
    trainer = BpeTrainer(
        vocab_size=size,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=list(alphabet),
        show_progress=False,
        **options,
    )
    tokenizer.train_from_iterator(texts, trainer)
    saved = json.loads(tokenizer.to_str())
    for word in words:
        saved["model"]["vocab"].setdefault(word, len(saved["model"]["vocab"]))
    tokenizer = Tokenizer.from_str(json.dumps(saved))
    tokenizer.add_special_tokens([AddedToken("<pad>", lstrip=True, rstrip=True, normalized=False)])
    tokenizer.add_tokens(["<tool>", "<tool>s", "cafe\u0301s"])
    return tokenizer


def make_all(texts, size):
    letters = pre.ByteLevel.alphabet()
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    bos = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    made = {"gpt2": train(byte_level(), texts, size, letters)}

    # As in SmolLM2, some bytes have no token.
    digits = byte_level([pre.Digits(individual_digits=True)], add_prefix_space=True)
    made["digits"] = train(digits, texts[:3], size)

    llama3 = byte_level([pre.Split(Regex(LLAMA3), "isolated")], use_regex=False)
    made["llama3"] = train(llama3, texts, size, letters, ["\u0120whole"])
    made["llama3"].model.ignore_merges = True
    made["llama3"].post_processor = processors.Sequence([processors.ByteLevel(), bos])

    pattern = Regex(LLAMA3.replace("{1,3}", ""))
    qwen2 = byte_level([pre.Split(pattern, "removed", invert=True)], use_regex=False)
    qwen2.normalizer = normalizers.NFC()
    made["qwen2"] = train(qwen2, texts, size, letters)

    for name in ("llama2", "mistral"):
        tokenizer = sentence_piece(byte_fallback=True, fuse_unk=True)
        tokenizer.pre_tokenizer = pre.Metaspace(split=name == "llama2")
        made[name] = train(tokenizer, texts[:3], size - 200, words=fallback, max_token_length=12)
        made[name].post_processor = bos
    made["llama2"].pre_tokenizer = None
    made["llama2"].normalizer = normalizers.Sequence(
        [normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)]
    )
    made["mistral"].pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)

    made["unknown"] = train(sentence_piece(fuse_unk=True), texts[:3], size - 200)
    made["unknown"].decoder = decoders.Metaspace()
    return made


def shuffled_texts(count, seed):
    """Scraps of TEXTS, joined at random."""
    chance = random.Random(seed)

    def scrap():
        text = chance.choice(TEXTS)
        start = chance.randrange(len(text))
        return text[start : start + chance.randrange(1, 12)]

    return ["".join(scrap() for _ in range(chance.randrange(1, 8))) for _ in range(count)]


def main():
    def write(name, value):
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        (HERE / f"{name}.json").write_text(text + "\n", encoding="utf-8")

    texts = ["", " ", *TEXTS, *shuffled_texts(25, seed=1)]
    expected = {"texts": texts, "tokenizers": {}}
    for name, tokenizer in make_all(TEXTS, 420).items():
        saved = json.loads(tokenizer.to_str())
        if name in ("gpt2", "llama2"):  # as the library wrote merges before 0.20
            saved["model"]["merges"] = [" ".join(pair) for pair in saved["model"]["merges"]]
        write(name, saved)
        tokenizer = Tokenizer.from_str(json.dumps(saved))
        ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
        expected["tokenizers"][name] = {
            "size": tokenizer.get_vocab_size(),
            "ids": ids,
            "prompt": tokenizer.encode(TEXTS[0]).ids,
            "decoded": [tokenizer.decode(each, skip_special_tokens=False) for each in ids[2:8]],
        }
    write("expected", expected)


if __name__ == "__main__":
    main()
