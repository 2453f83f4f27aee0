# Fine-tunes a wav2vec2 model on the transcribed speech that the manifest data.path lists.
model:
  pretrained: facebook/wav2vec2-base-960h

data:
  path: ???

train:
  epochs: 1
  global_batch_size: 8

optim:
  lr: 3.0e-5
  weight_decay: 0.0
