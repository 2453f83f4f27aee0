# A Llama for a CPU. The vocabulary is the tokenizer's.
recipe: llama
hidden_size: 96
intermediate_size: 256
num_hidden_layers: 3
num_attention_heads: 3
num_key_value_heads: 1
max_position_embeddings: 256
tie_word_embeddings: true
