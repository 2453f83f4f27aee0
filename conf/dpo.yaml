# Tunes model.pretrained by DPO on the preference pairs of data.path.
defaults:
  - finetune
  - _self_

train:
  objective: dpo

optim:
  lr: 1.0e-6
