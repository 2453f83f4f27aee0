#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace trainer::tokenizer {

/// File name to contents: tokenizer.json and, where the model has them, tokenizer_config.json,
/// special_tokens_map.json, added_tokens.json and config.json. Of the last, only bos_token_id and
/// eos_token_id are used and kept.
using TokenizerFiles = std::map<std::string, std::string>;
/// The names of those beside tokenizer.json.
inline constexpr std::array kTokenizerCompanions{"tokenizer_config.json", "special_tokens_map.json",
                                                 "added_tokens.json", "config.json"};

/// A place where a text can be tokenized in two parts. The second takes the last `context` bytes of
/// the first with it, and drops as many ids as those have by themselves.
struct Cut {
  size_t at, context;
};

/// An added token is found in a text whole. A special one is also no part of ordinary writing.
enum class TokenKind : uint8_t { Ordinary, Added, Special };

/// Any thread may use one.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  /// Parses the files when they are first needed, which `serialize` and `files` do not count as, so
  /// any other call may throw an InputError. `source` is their folder or model, for messages.
  static std::shared_ptr<const Tokenizer> from_files(TokenizerFiles files,
                                                     const std::string& source);
  /// As `from_files`, for a tokenizer.json and the files beside it.
  static std::shared_ptr<const Tokenizer> from_path(const std::filesystem::path& path);
  /// The inverse of `serialize`.
  static std::shared_ptr<const Tokenizer> restore(const std::string& saved,
                                                  const std::string& source = "the checkpoint");

  /// One more than the highest id. A model's embedding may be larger.
  virtual int64_t vocab_size() const = 0;
  /// Adds no BOS or EOS. Throws an InputError that names a character that it cannot encode.
  virtual std::vector<int32_t> encode(std::string_view text) const = 0;
  /// As `encode`, but starts with exactly one BOS if the model uses one.
  virtual std::vector<int32_t> encode_prompt(std::string_view text) const { return encode(text); }
  /// A cut that holds whatever follows `text`, which is UTF-8. An earlier call was given its first
  /// `from` bytes.
  virtual std::optional<Cut> find_cut(std::string_view text, size_t /*from*/) const {
    return Cut{text.size(), 0};
  }
  /// An id beyond the vocabulary, as a padded embedding has, becomes U+FFFD.
  virtual std::string decode(std::span<const int32_t> ids) const = 0;
  /// The bytes that a token adds in the middle of a text, which may be part of a character.
  virtual std::string decode_next(int32_t id) const { return decode({&id, 1}); }
  virtual TokenKind kind_of(int32_t /*id*/) const { return TokenKind::Ordinary; }

  /// The tokens at which its files stop generation, the EOS first.
  virtual std::vector<int32_t> stop_ids() const { return {}; }
  bool is_end(int32_t id) const;
  /// The EOS that closes a document, if there is one.
  std::optional<int32_t> end_id() const;
  /// The tokens that the files beside tokenizer.json add or change, in order.
  virtual std::vector<int32_t> declared_ids() const { return {}; }

  /// All that it needs to work without its files. Checkpoints store this.
  virtual std::string serialize() const = 0;
  /// What an exported model needs beside it. A config.json here holds only the two ids, which
  /// belong in the model's own.
  virtual TokenizerFiles files() const { return {}; }
};

}  // namespace trainer::tokenizer
