# The job that wrote the checkpoint beside this file: on 2 ranks, with train.stop_at_step=4.
device: cpu
model:
  recipe: llama
  hidden_size: 16
  intermediate_size: 16
  num_hidden_layers: 1
  num_attention_heads: 2
  num_key_value_heads: 1
  attention_dropout: 0.2
  initializer_range: 0.2
  tie_word_embeddings: true
data: {path: text.txt, tokenizer: chars, seq_len: 16}
fp8: {enabled: true, amax_history_len: 4}
train: {steps: 8, global_batch_size: 4}
optim: {lr: 0.03}
