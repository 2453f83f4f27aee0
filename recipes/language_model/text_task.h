#pragma once

#include "recipes/language_model/language_model.h"
#include "recipes/language_model/text_generator.h"

namespace trainer::recipes {

/// Causal language modeling on text, conversations or preference pairs.
class TextTask final : public Task {
 public:
  /// The tokenizer settles `vocab_size`, if it is empty when the data is opened.
  TextTask(std::optional<int64_t>& vocab_size,
           std::function<LanguageModel::ContextLimit()> context_limit)
      : vocab_size_(vocab_size), context_limit_(std::move(context_limit)) {}

  bool plan_reads_data(const data::Options& options) const override;
  void inherit(const data::Options& options, const Inheritance& inheritance) override;
  void resume(config::Node& saved, data::Options& options) override;
  data::Splits open_data(data::Options& options, DataUse use) override;

  std::string preprocessor() const override;
  std::string preprocessor_misreading() const override;
  void save(Scalars& checkpoint) const override;

  std::unique_ptr<ops::Objective> objective(const objectives::Options& options) const override;
  std::unique_ptr<Scorer> scorer() const override;
  void check_generation(const GenerateOptions& options) const override;
  void generate(const Generation& generation) const override;

  /// Adds the tokenizer's files and the chat template, and gives config.json every stop id.
  void add_files(Exported& exported) const;

 private:
  /// What data.seq_len=auto means for a stream of text.
  int64_t default_seq_len() const;
  void choose_chat_template(data::Options& options, DataUse use);
  void read_tokenizer_without_data(const data::Options& options, DataUse use);
  data::Splits read_data(data::Options& options, DataUse use);
  TextGenerator generator(const GenerateOptions& options) const;
  std::vector<int32_t> stop_ids() const;
  void export_tokenizer(Exported& exported) const;

  std::optional<int64_t>& vocab_size_;
  std::function<LanguageModel::ContextLimit()> context_limit_;
  std::shared_ptr<const tokenizer::Tokenizer> tokenizer_;
  data::Options options_;  // as they were settled
  int64_t seq_len_ = 0;
  /// That of the weights, if data.tokenizer may replace it; empty if it has not been read.
  std::optional<std::string> replaced_tokenizer_;
  std::string chat_template_;          // unless it is the model's
  std::string file_of_chat_template_;  // in a resumed run's config
  bool knows_conversations_ = false;
};

}  // namespace trainer::recipes
