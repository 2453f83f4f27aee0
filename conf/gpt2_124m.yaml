# GPT-2 small from scratch, on 10 billion tokens and 1 or more 8 GB GPUs. Set data.path to the token files.
defaults:
  - model: gpt2_124m
  - _self_

data:
  seq_len: 1024

train:
  steps: 19000
  global_batch_size: 512
  eval_every: 250

optim:
  lr: 6.0e-4
  warmup_steps: 700

checkpoint:
  every: 1000
