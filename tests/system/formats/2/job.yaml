# The job that wrote the checkpoint beside this file: on 2 ranks to step 2, and then on 1 rank with
# train.stop_at_step=4.
device: cpu
model:
  recipe: llama
  hidden_size: 16
  intermediate_size: 64
  num_hidden_layers: 1
  num_attention_heads: 2
  num_key_value_heads: 1
  initializer_range: 0.2
  tie_word_embeddings: true
data: {path: text.txt, tokenizer: chars, seq_len: 16}
lora: {rank: 2, targets: [q_proj, down_proj], base: nf4}
train: {steps: 8, global_batch_size: 4}
optim: {lr: 0.03}
