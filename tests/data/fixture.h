#pragma once

#include <algorithm>
#include <array>

#include "framework/data/text/tokens.h"
#include "tests/support/support.h"

namespace trainer::data {

using Ids = std::vector<int32_t>;

struct Sample {
  Ids tokens, targets;
};

/// Sample `index`, or padding if there is none.
inline Sample sample_of(const Dataset& dataset, std::optional<int64_t> index) {
  constexpr int32_t kUnwritten = -7;
  Sample sample{Ids(dataset.seq_len(), kUnwritten), Ids(dataset.seq_len(), kUnwritten)};
  Ids positions(dataset.seq_len());
  const std::array out{reinterpret_cast<std::byte*>(sample.tokens.data()),
                       reinterpret_cast<std::byte*>(sample.targets.data()),
                       reinterpret_cast<std::byte*>(positions.data())};
  if (!index || dataset.is_packed()) dataset.read_padding(out);
  if (index) dataset.read(*index, out);
  return sample;
}

/// Every token that the samples hold, in order.
inline Ids tokens_of(const Dataset& dataset) {
  Ids all;
  for (int64_t index = 0; index < dataset.size(); ++index) {
    const Sample sample = sample_of(dataset, index);
    const int64_t length = dataset.length(index);
    all.insert(all.end(), sample.tokens.begin(), sample.tokens.begin() + length);
    if (index + 1 == dataset.size()) all.push_back(sample.targets[length - 1]);
  }
  return all;
}

/// `count` ids that rise from `first`, and wrap at 50,000.
inline Ids rising(int32_t first, int32_t count) {
  Ids ids(count);
  for (int32_t at = 0; at < count; ++at) ids[at] = (first + at) % 50000;
  return ids;
}

template <class Stored>
std::string packed(const Ids& ids) {
  const std::vector<Stored> stored(ids.begin(), ids.end());
  return {reinterpret_cast<const char*>(stored.data()), stored.size() * sizeof(Stored)};
}

/// As the tokenizers in tests/tokenizer/tokenizers number them.
constexpr int32_t kBos = 1, kEos = 2;

inline std::filesystem::path tokenizer_path(const std::string& name) {
  return std::filesystem::path(TRAINER_SOURCE_DIR) / "tests/tokenizer/tokenizers" /
         (name + ".json");
}

struct DataFixture {
  testing::TempDir dir;
  Options options{.document_mask = false, .cache_dir = dir / ".cache"};
  TokenRequest request{.seq_len = 1};

  /// Writes a file and makes it the training data.
  void use(const std::string& name, std::string_view bytes) {
    options.path = {dir.write(name, bytes)};
  }
  TokenData open() const { return open_tokens(options, request); }
  Ids training_tokens() const { return tokens_of(*open().splits.train); }
  std::string fingerprint() const { return open().splits.fingerprint; }
  void check_refused(std::initializer_list<std::string> mentions) const {
    testing::check_mentions(testing::message_of<InputError>([this] { open(); }), mentions);
  }
};

}  // namespace trainer::data
