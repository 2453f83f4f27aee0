#include "framework/tokenizer/bpe/steps.h"

#include <algorithm>
#include <cstdlib>

#include <utf8proc.h>

namespace trainer::tokenizer::bpe {
namespace {

void append_normalized(NormalForm form, std::string_view text, std::string& out) {
  const bool composes = form == NormalForm::Nfc || form == NormalForm::Nfkc;
  const bool is_compatible = form == NormalForm::Nfkc || form == NormalForm::Nfkd;
  const int options = UTF8PROC_STABLE | (composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (is_compatible ? UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* mapped = nullptr;
  const auto size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &mapped, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> release(mapped, std::free);
  if (size < 0) throw std::runtime_error(utf8proc_errmsg(size));
  out.append(reinterpret_cast<const char*>(mapped), size);
}

}  // namespace

std::string normalized(NormalForm form, std::string_view text) {
  const auto is_ascii = [](char byte) { return (byte & 0x80) == 0; };
  std::string out;
  out.reserve(text.size());
  // ASCII changes only by taking an accent, so all but the last of a run is copied.
  for (auto done = text.begin(); done != text.end();) {
    const auto wide = std::find_if_not(done, text.end(), is_ascii);
    const auto start = wide == done ? wide : wide - 1;
    out.append(done, start);
    done = std::find_if(wide, text.end(), is_ascii);
    append_normalized(form, {start, done}, out);
  }
  return out;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  out += text;
  return out;
}

Splitter split_on(Pattern pattern, Gaps gaps) {
  return [pattern = std::move(pattern), gaps](Piece piece, const PieceSink& sink) {
    const std::string_view text = piece.text;
    for (size_t done = 0; done < text.size();) {
      const std::string_view match = pattern.find(text, done).value_or(text.substr(text.size()));
      const size_t start = match.data() - text.data();
      if (start > done && gaps == Gaps::Keep) sink(piece.part(text.substr(done, start - done)));
      if (!match.empty()) sink(piece.part(match));
      done = start + match.size();
    }
  };
}

Splitter split_after(std::string mark) {
  return [mark = std::move(mark)](Piece piece, const PieceSink& sink) {
    for (std::string_view rest = piece.text; !rest.empty();) {
      const size_t at = rest.find(mark);
      const size_t size = at == std::string_view::npos ? rest.size() : at + mark.size();
      sink(piece.part(rest.substr(0, size)));
      rest.remove_prefix(size);
    }
  };
}

void add_prefix_space(Piece piece, const PieceSink& sink) {
  if (piece.text.starts_with(' ')) return sink(piece);
  sink({" " + std::string(piece.text), piece.is_first});
}

Splitter metaspace(std::string mark, Prepend prepend, bool split) {
  return [mark = std::move(mark), prepend, split](Piece piece, const PieceSink& sink) {
    std::string text = replace_all(piece.text, " ", mark);
    const bool leads = prepend == Prepend::Always || (prepend == Prepend::First && piece.is_first);
    if (leads && !text.starts_with(mark)) text.insert(0, mark);
    const Piece marked{text, piece.is_first};
    for (size_t done = 0; done < text.size();) {
      const size_t end = split ? std::min(text.find(mark, done + 1), text.size()) : text.size();
      sink(marked.part(marked.text.substr(done, end - done)));
      done = end;
    }
  };
}

}  // namespace trainer::tokenizer::bpe
