# GPT-2 small, without dropout, as suits a single pass over a large corpus.
recipe: gpt2
vocab_size: 50257
n_embd: 768
n_layer: 12
n_head: 12
n_positions: 1024
embd_pdrop: 0.0
attn_pdrop: 0.0
resid_pdrop: 0.0
