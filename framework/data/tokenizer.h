#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace trainer::data {

class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  /// The inverse of `serialize`.
  static std::shared_ptr<const Tokenizer> restore(const std::string& saved);

  virtual int64_t vocab_size() const = 0;
  /// Throws an InputError that names a character that it cannot encode.
  virtual std::vector<int32_t> encode(std::string_view text) const = 0;
  /// An id beyond the vocabulary, as a padded embedding has, becomes U+FFFD.
  virtual std::string decode(std::span<const int32_t> ids) const = 0;
  /// All that it needs to work without its files. Checkpoints store this.
  virtual std::string serialize() const = 0;
};

}  // namespace trainer::data
