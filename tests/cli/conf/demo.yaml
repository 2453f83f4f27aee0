defaults:
  - model: small
  - _self_
optim:
  lr: 0.5
