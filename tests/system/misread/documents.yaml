defaults: [base, _self_]
data: {path: documents.jsonl, tokenizer: bytes, seq_len: auto}
