# The shipped quickstart, with this project's model.
defaults:
  - quickstart
  - override model: sandwich_nano
  - _self_

train:
  steps: 400
