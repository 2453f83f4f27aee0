#include "framework/tokenizer/chat/token_spans.h"

#include <algorithm>

#include "framework/io/utf8.h"
#include "framework/tokenizer/jinja/strings.h"

namespace trainer::tokenizer::chat {
namespace {

/// Walks a text beside its decoded ids, which differ where the tokenizer has added or dropped white
/// space, normalized some characters, or met unknown ones.
class Aligner {
 public:
  Aligner(const Tokenizer& tokenizer, std::string_view text, std::string_view decoded)
      : tokenizer_(tokenizer), text_(text), decoded_(decoded) {
    origins_.reserve(decoded.size());
  }

  /// The source of each decoded byte.
  std::optional<std::vector<Span>> run() && {
    while (origins_.size() < decoded_.size()) {
      if (!step()) return std::nullopt;
    }
    return std::move(origins_);
  }

 private:
  /// The most code points that a normalizer is expected to turn into one.
  static constexpr int kMaxCluster = 32;

  bool step() {
    const std::string_view rest = decoded_.substr(origins_.size());
    size_t end = at_;
    const char32_t letter = at_ < text_.size() ? next_code_point(text_, end) : 0;
    if (end > at_ && rest.starts_with(text_.substr(at_, end - at_))) {
      for (; at_ < end; ++at_) origins_.push_back({at_, at_ + 1});
      unknown_.clear();
    } else if (jinja::is_space(letter) && is_dropped(end, rest)) {
      at_ = end;
    } else if (rest[0] == ' ') {
      origins_.push_back({at_, at_});
    } else {
      return step_over_rewritten(rest);
    }
    return true;
  }

  /// What the text up to `end` decodes to when it is tokenized alone, without spaces in front.
  std::string round_trip(size_t end) const {
    std::string alone = tokenizer_.decode(tokenizer_.encode(text_.substr(at_, end - at_)));
    return alone.erase(0, alone.find_first_not_of(' '));
  }

  /// Whether `rest` has nothing for the white space up to `end`, even after an added space.
  bool is_dropped(size_t end, std::string_view rest) const {
    const std::string alone = round_trip(end);
    return alone.empty() || !rest.substr(rest[0] == ' ' ? 1 : 0).starts_with(alone);
  }

  /// Finds the fewest characters that, tokenized alone, decode to what comes next.
  bool step_over_rewritten(std::string_view rest) {
    size_t end = at_;
    for (int count = 0; count < kMaxCluster && end < text_.size(); ++count) {
      next_code_point(text_, end);
      std::string alone = round_trip(end);
      const bool matches = rest.starts_with(alone);
      // Several unknown characters in a row may share one token.
      if (!matches && alone != unknown_) continue;
      if (matches) origins_.insert(origins_.end(), alone.size(), {at_, end});
      unknown_ = std::move(alone);
      at_ = end;
      return true;
    }
    return false;
  }

  const Tokenizer& tokenizer_;
  std::string_view text_, decoded_;
  size_t at_ = 0;
  std::string unknown_;
  std::vector<Span> origins_;
};

}  // namespace

std::optional<std::vector<Span>> token_spans(const Tokenizer& tokenizer, std::string_view text,
                                             std::span<const int32_t> ids) {
  std::string decoded;
  std::vector<Span> spans;
  spans.reserve(ids.size());
  for (const int32_t id : ids) {
    const size_t begin = decoded.size();
    spans.push_back({begin, decoded.append(tokenizer.decode_next(id)).size()});
  }
  if (decoded == text) return spans;

  const std::optional<std::vector<Span>> origins = Aligner(tokenizer, text, decoded).run();
  if (!origins) return std::nullopt;
  Span previous;
  for (Span& span : spans) {
    span = span.begin == span.end
               ? Span{previous.end, previous.end}
               : Span{(*origins)[span.begin].begin, (*origins)[span.end - 1].end};
    previous = span;
  }
  return spans;
}

}  // namespace trainer::tokenizer::chat
