# A tiny Llama learns a lighthouse log, letter by letter, and then writes its own.
defaults:
  - model: llama_nano
  - _self_

data:
  path: ${conf_dir:}/quickstart.txt
  tokenizer: chars
  seq_len: 64
  val_fraction: 0.05

train:
  steps: 600
  global_batch_size: 12
  eval_every: 200

optim:
  lr: 4.0e-3
  warmup_steps: 30

generate:
  after_training: true
  max_new_tokens: 500
  temperature: 0.6
