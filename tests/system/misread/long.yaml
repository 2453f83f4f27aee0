defaults: [base, _self_]
model: {attention_dropout: 0.1}
data: {path: long.jsonl, tokenizer: bytes, seq_len: auto}
