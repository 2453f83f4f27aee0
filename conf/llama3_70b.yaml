# Llama 3 70B from scratch, on 32 or more 80 GB GPUs. Set data.path to the token files.
defaults:
  - model: llama3_70b
  - _self_

data:
  seq_len: 8192

train:
  steps: 100000
  global_batch_size: 512
  eval_every: 1000

optim:
  lr: 1.5e-4
  warmup_steps: 2000

checkpoint:
  every: 500
