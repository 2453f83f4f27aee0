# Qwen2.5 1.5B.
recipe: qwen2
vocab_size: 151936
hidden_size: 1536
intermediate_size: 8960
num_hidden_layers: 28
num_attention_heads: 12
num_key_value_heads: 2
max_position_embeddings: 131072
rms_norm_eps: 1.0e-6
rope_theta: 1000000.0
tie_word_embeddings: true
