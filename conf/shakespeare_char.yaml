# nanoGPT's character-level run for a CPU. Set data.path to the text.
defaults:
  - model: gpt2_nano
  - _self_

data:
  path: ???
  tokenizer: chars
  seq_len: 64
  val_fraction: 0.1

train:
  steps: 2000
  global_batch_size: 12
  eval_every: 250

optim:
  lr: 1.0e-3
  min_lr: 1.0e-4
  warmup_steps: 100
  betas: [0.9, 0.99]
