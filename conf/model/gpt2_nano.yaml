# nanoGPT's model for a CPU. The vocabulary is the tokenizer's.
recipe: gpt2
n_embd: 128
n_layer: 4
n_head: 4
n_positions: 64
activation_function: gelu
bias: false
embd_pdrop: 0.0
attn_pdrop: 0.0
resid_pdrop: 0.0
