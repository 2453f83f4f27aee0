# Llama 3.1 70B.
defaults:
  - llama3_70b
  - _self_

max_position_embeddings: 131072
rope_scaling:
  rope_type: llama3
  factor: 8.0
  low_freq_factor: 1.0
  high_freq_factor: 4.0
  original_max_position_embeddings: 8192
