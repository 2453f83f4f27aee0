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
};

/// The overrides for "fp32", "bf16" or "fp8".
Words precision(const std::string& name);

}  // namespace trainer::testing
