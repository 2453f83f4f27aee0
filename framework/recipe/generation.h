#pragma once

#include <optional>

#include "framework/config/schema.h"
#include "framework/nn/module.h"

namespace trainer {

struct GenerateOptions {
  static constexpr const char* kNoPrompt = "\n";

  std::string prompt = kNoPrompt;
  std::optional<bool> chat;
  int64_t max_new_tokens = 200;
  double temperature = 0.8;
  int64_t top_k = 0;
  double top_p = 1;
  bool after_training = false;
  std::vector<std::filesystem::path> input;
  bool logits = false;

  void declare(config::Section section) {
    section.add("prompt", prompt,
                "The text to continue or, in a chat, the user's turn. A chat without one reads "
                "turns from standard input");
    section
        .add("chat", chat,
             "Apply the chat template, and stop at the end of the turn; auto is true if the "
             "run was trained on conversations")
        .automatic();
    section.add("max_new_tokens", max_new_tokens, "The most tokens to generate").at_least(0);
    section.add("temperature", temperature, "0 always takes the likeliest token").at_least(0);
    section.add("top_k", top_k, "Top-k sampling: keep this many of the likeliest tokens; 0 is all")
        .at_least(0);
    section
        .add("top_p", top_p,
             "Nucleus sampling: then keep the fewest tokens with this much probability")
        .above(0)
        .at_most(1);
    section.add("after_training", after_training, "Also print a sample when training ends");
    section.add("input", input,
                "Files to answer: prompts, one on each line or as records, or a speech model's "
                "audio files");
    section.add("logits", logits, "Print each input's result as a JSON line, with its logits");
  }
};

/// What a recipe generates with. Every rank makes the same calls and gets the same answers.
struct Generation {
  const GenerateOptions& options;
  uint64_t seed;
  Device& device;
  /// Whether the weights began as a Transformers model's, and so have seen more than our data.
  bool is_pretrained;
  /// The model's output for a batch of samples that are `seq_len` long.
  std::function<std::vector<float>(const nn::Batch&, int64_t seq_len)> predict;
  std::function<void(std::string_view)> print;
  /// Starts a sequence of at most this many tokens, whose keys and values are kept: `predict` then
  /// takes its beginning, and after that each next token alone. With 0, every call stands alone.
  std::function<void(int64_t positions)> start_sequence;
  /// The user's next line, or nothing at the end of the input.
  std::function<std::optional<std::string>()> read_line;
  /// For generate.after_training, which shows the prompt too, and asks the user nothing.
  bool follows_training;
};

}  // namespace trainer
