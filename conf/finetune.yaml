# Fine-tunes model.pretrained, with the architecture of its config.json, on data.path.
model:
  pretrained: ???

data:
  path: ???

train:
  epochs: 1
  global_batch_size: 8

optim:
  lr: 2.0e-5
