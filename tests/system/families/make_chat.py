"""Records what Transformers makes of conversations, documents and preference pairs, each run
alone. Usage: python make_chat.py"""

import copy
import json
import random
import string
from pathlib import Path

import torch
from make import BATCH, FAMILIES, SEQ_LEN, STEPS, draw
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch.nn.functional import cross_entropy, logsigmoid
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

IGNORED = -100
# The trainer gets it without the generation tags, and has to find the assistant's turns.
TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|end|>{% endgeneration %}"
    "{% else %}{{ m.content }}<|end|>{% endif %} {% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
dice = random.Random(3)


def make_tokenizer():
    letters = [*string.ascii_lowercase, "Ġ", "Ċ", *"#:", *string.ascii_uppercase]
    tokenizer = Tokenizer(models.BPE({letter: at for at, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|eos|>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|eos|>", chat_template=TEMPLATE
    )


def word(longest):
    return "".join(dice.choices("abcdef", k=dice.randint(1, longest)))


def turn(role, longest):
    return {"role": role, "content": word(longest)}


def conversation():
    turns = dice.randint(1, 2)
    messages = [turn("system", 1)] if dice.random() < 0.3 else []
    for _ in range(turns):
        messages += [turn("user", 8 // turns), turn("assistant", 8 // turns)]
    while sum(len(message["content"]) + 3 for message in messages) > 32:
        messages = messages[:-2]
    return messages


def labelled(tokenizer, messages):
    encoded = tokenizer.apply_chat_template(messages, return_assistant_tokens_mask=True)
    ids = torch.tensor(encoded["input_ids"])
    return ids, torch.where(torch.tensor(encoded["assistant_masks"]) == 1, ids, IGNORED)


def logits_and_targets(model, example):
    ids, labels = example
    is_target = labels[1:] != IGNORED
    return model(ids[None, :-1], use_cache=False).logits[0][is_target], labels[1:][is_target]


def next_token(smoothing=0.0, z_loss=0.0):
    def objective(model, batch):
        parts = [logits_and_targets(model, sequence) for sample in batch for sequence in sample]
        logits, targets = (torch.cat(each) for each in zip(*parts, strict=True))
        loss = cross_entropy(logits, targets, label_smoothing=smoothing)
        squares = logits.logsumexp(-1).square().mean()
        logged = {"loss": loss, "target_tokens": torch.tensor(len(targets))}
        return loss + z_loss * squares, logged | ({"z_loss": squares} if z_loss else {})

    return objective


def dpo(reference, beta):
    def rewards(model, batch):
        def log_probability(network, side):
            return -cross_entropy(*logits_and_targets(network, side), reduction="sum")

        sides = [side for pair in batch for side in pair]
        ratios = [log_probability(model, s) - log_probability(reference, s).detach() for s in sides]
        return beta * torch.stack(ratios).view(-1, 2)

    def objective(model, batch):
        chosen, rejected = rewards(model, batch).T
        loss = -logsigmoid(chosen - rejected).mean()
        return loss, {"loss": loss, "reward_chosen": chosen.mean()}

    return objective


def train(initial, samples, objective):
    model = copy.deepcopy(initial)
    weights = list(model.parameters())
    groups = [
        {"params": [w for w in weights if w.dim() >= 2], "weight_decay": 0.1},
        {"params": [w for w in weights if w.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.95), eps=1e-8)
    curves = {}
    for first in range(0, STEPS * BATCH, BATCH):
        total, logged = objective(model, samples[first : first + BATCH])
        total.backward()
        logged["grad_norm"] = torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        for name, value in logged.items():
            curves.setdefault(name, []).append(round(value.item(), 7))
    return curves


def windows(tokenizer, texts):
    """Each window of the stream, as the pieces of documents that lie in it."""
    documents = [[*tokenizer.encode(text), tokenizer.eos_token_id] for text in texts]
    stream = [(number, token) for number, ids in enumerate(documents) for token in ids]
    for first in range(0, STEPS * BATCH * SEQ_LEN, SEQ_LEN):
        pieces = {}
        for number, token in stream[first : first + SEQ_LEN + 1]:
            pieces.setdefault(number, []).append(token)
        yield [(torch.tensor(ids),) * 2 for ids in pieces.values() if len(ids) > 1]


def main():
    tokenizer = make_tokenizer()
    count = STEPS * BATCH
    chats = [conversation() for _ in range(count)]
    texts = [word(30) for _ in range(2 * count)]
    pairs = [
        {"prompt": [turn("user", 6)], "chosen": [turn("assistant", 12)]}
        | {"rejected": [turn("assistant", 12)]}
        for _ in range(count)
    ]
    answers = {
        "tokenizer": tokenizer.backend_tokenizer.to_str(),
        "template": TEMPLATE.replace("{% generation %}", "").replace("{% endgeneration %}", ""),
        "chats": "".join(json.dumps({"messages": chat}) + "\n" for chat in chats),
        "texts": "".join(json.dumps({"text": text}) + "\n" for text in texts),
        "pairs": "".join(json.dumps(pair) + "\n" for pair in pairs),
    }
    turns = [[labelled(tokenizer, chat)] for chat in chats]
    sides = [
        [labelled(tokenizer, pair["prompt"] + pair[side]) for side in ("chosen", "rejected")]
        for pair in pairs
    ]
    for family in ("gpt2", "llama3", "phi3"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**FAMILIES[family]))
        draw(model)
        if family == "phi3":  # some conversations are long for its LongRoPE, and some are short
            answers[family] = {"chats": train(model, turns, next_token())}
            continue
        alone = [cross_entropy(*logits_and_targets(model, chat)).item() for (chat,) in turns]
        answers[family] = {
            "alone": {"loss": [round(loss, 7) for loss in alone]},
            "chats": train(model, turns, next_token()),
            "smoothed": train(model, turns, next_token(smoothing=0.1, z_loss=0.01)),
            "texts": train(model, list(windows(tokenizer, texts)), next_token()),
            "pairs": train(model, sides, dpo(model, beta=0.5)),
        }
    Path(__file__).with_name("chat.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
