#include "framework/tokenizer/bpe/file_tokenizer.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <mutex>

#include "framework/base/error.h"
#include "framework/io/utf8.h"
#include "framework/tokenizer/bpe/encoder.h"

namespace trainer::tokenizer::bpe {
namespace {

struct Parsed {
  explicit Parsed(const Description& description)
      : encoder(description),
        texts(description.size, std::string(kReplacementCharacter)),
        kinds(description.size, TokenKind::Ordinary),
        strips_first_space(description.strips_first_space),
        bos(description.bos),
        ends(description.ends),
        declared(description.declared.begin(), description.declared.end()) {
    for (const auto& [token, id] : description.vocabulary) {
      texts[id] = token;
      for (const Normalizer& decoder : description.decoders) texts[id] = decoder(texts[id]);
    }
    // One that is also an ordinary token, as "\u2581\u2581" may be, is decoded as that.
    for (const AddedToken& token : description.added) {
      if (!description.vocabulary.contains(token.content)) texts[token.id] = token.content;
      kinds[token.id] = token.special ? TokenKind::Special : TokenKind::Added;
    }
  }

  Encoder encoder;
  std::vector<std::string> texts;  ///< By id.
  std::vector<TokenKind> kinds;    ///< By id.
  bool strips_first_space;
  std::optional<int32_t> bos;
  std::vector<int32_t> ends, declared;
};

class FileTokenizer final : public Tokenizer {
 public:
  FileTokenizer(TokenizerFiles files, std::string source)
      : files_(std::move(files)), source_(std::move(source)) {}

  int64_t vocab_size() const override { return std::ssize(parsed().texts); }

  std::vector<int32_t> encode(std::string_view text) const override {
    check_utf8(text);  // The patterns trust this check.
    return parsed().encoder.encode(text);
  }

  std::optional<Cut> find_cut(std::string_view text, size_t from) const override {
    return parsed().encoder.find_cut(text, from);
  }

  std::vector<int32_t> encode_prompt(std::string_view text) const override {
    std::vector<int32_t> ids = encode(text);
    if (const std::optional<int32_t> bos = parsed().bos) {
      ids.erase(ids.begin(), std::ranges::find_if(ids, [&](int32_t id) { return id != *bos; }));
      ids.insert(ids.begin(), *bos);
    }
    return ids;
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string text;
    for (const int32_t id : ids) text += decode_next(id);
    if (parsed().strips_first_space && text.starts_with(' ')) text.erase(0, 1);
    return text;
  }

  std::string decode_next(int32_t id) const override {
    const std::vector<std::string>& texts = parsed().texts;
    return id >= 0 && id < std::ssize(texts) ? texts[id] : std::string(kReplacementCharacter);
  }

  TokenKind kind_of(int32_t id) const override {
    const std::vector<TokenKind>& kinds = parsed().kinds;
    return id >= 0 && id < std::ssize(kinds) ? kinds[id] : TokenKind::Ordinary;
  }

  std::vector<int32_t> stop_ids() const override { return parsed().ends; }
  std::vector<int32_t> declared_ids() const override { return parsed().declared; }
  TokenizerFiles files() const override { return files_; }

  std::string serialize() const override {
    std::string saved(kSavedHeader);
    for (const auto& [name, bytes] : files_) {
      saved.append(fmt::format("{} {}\n", bytes.size(), name)).append(bytes);
    }
    return saved;
  }

 private:
  const Parsed& parsed() const {
    if (is_parsed_) return *parsed_;
    const std::lock_guard lock(mutex_);
    if (!parsed_) parsed_ = std::make_unique<Parsed>(describe(files_, source_));
    is_parsed_ = true;
    return *parsed_;
  }

  TokenizerFiles files_;
  std::string source_;
  mutable std::mutex mutex_;
  mutable std::atomic<bool> is_parsed_ = false;
  mutable std::unique_ptr<const Parsed> parsed_;
};

}  // namespace

std::shared_ptr<const Tokenizer> make_file_tokenizer(TokenizerFiles files, std::string source) {
  return std::make_shared<FileTokenizer>(std::move(files), std::move(source));
}

TokenizerFiles unpack(std::string_view saved) {
  TokenizerFiles files;
  for (saved.remove_prefix(kSavedHeader.size()); !saved.empty();) {
    const std::string_view line = saved.substr(0, saved.find('\n'));
    const std::string_view name = line.substr(line.find(' ') + 1);
    size_t size = 0;
    std::from_chars(line.data(), line.data() + line.size(), size);
    // Export writes files of these names, so none may lead out of its folder.
    if (line != fmt::format("{} {}", size, name) || size >= saved.size() - line.size() ||
        name.find('/') != std::string_view::npos) {
      reject("it is corrupt");
    }
    files.emplace(name, saved.substr(line.size() + 1, size));
    saved.remove_prefix(line.size() + 1 + size);
  }
  return files;
}

}  // namespace trainer::tokenizer::bpe
