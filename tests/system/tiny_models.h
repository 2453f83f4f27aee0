#pragma once

#include <array>

#include "tests/system/harness.h"

namespace trainer::testing {

enum class Family : uint8_t { Gpt2, Llama };
inline constexpr std::array<Family, 2> kFamilies{Family::Gpt2, Family::Llama};

/// A Hugging Face folder in `space`, with seeded weights and a tokens.bin of 40 samples.
/// The vocabulary is prime, so shards are uneven. GPT-2 is tied and spelled as the original was;
/// Llama is untied, with grouped queries, attention biases, a padding token and Llama 3's RoPE.
struct TinyModel {
  TinyModel(const Workspace& space, Family family);

  std::filesystem::path folder;
  std::map<std::string, std::vector<float>> weights;  ///< By their names in a checkpoint.
  /// Fine-tunes it on the CPU: 6 steps of 6 samples of 24 tokens, in order, at a constant rate.
  Words finetune;
  /// The same job with fresh weights.
  Words from_scratch;
  Words dropout;

 protected:
  struct Description {
    std::string name, config;
    std::vector<std::pair<std::string, std::vector<int64_t>>> tensors;
    unsigned seed;
    std::string prefix;  ///< What a checkpoint puts before the tensors' names.
  };

  TinyModel(const Workspace& space, const Description& description);
};

inline constexpr std::array kRecordedFamilies{
    "gpt2",      "llama2",          "llama3",  "smollm2", "mistral", "qwen2", "qwen3",
    "qwen3_moe", "qwen3_moe_mixed", "mixtral", "olmoe",   "olmo2",   "olmo3", "gemma3",
    "phi3",      "smollm3",         "yarn",    "longrope"};

/// A model of tests/system/families, with what Transformers made of it. `finetune` is 10 steps
/// of 4.
struct RecordedModel : TinyModel {
  RecordedModel(const Workspace& space, const std::string& family);

  /// "loss", "grad_norm" or, with experts, "aux_loss" by step, or "first_embedding" after the last.
  std::vector<double> expected(const std::string& key) const;
  /// Requires that a run of `finetune` followed Transformers'.
  void check_training(const Run& run) const;

  /// Continues a prompt greedily, a byte for each token, until the context of 32 has overflowed.
  Words generate;
  std::string continuation;

 private:
  RecordedModel(const Workspace& space, const std::string& family, config::Node record);
  static Description describe(const std::string& family, const config::Node& record);

  config::Node record_;
};

/// The overrides for "fp32", "bf16" or "fp8".
Words precision(const std::string& name);

}  // namespace trainer::testing
