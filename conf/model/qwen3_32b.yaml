# Qwen3 32B.
recipe: qwen3
vocab_size: 151936
hidden_size: 5120
intermediate_size: 25600
num_hidden_layers: 64
num_attention_heads: 64
num_key_value_heads: 8
max_position_embeddings: 40960
rms_norm_eps: 1.0e-6
rope_theta: 1000000.0
head_dim: 128
