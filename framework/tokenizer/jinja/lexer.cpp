#include "framework/tokenizer/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "framework/io/utf8.h"
#include "framework/tokenizer/jinja/limits.h"
#include "framework/tokenizer/jinja/strings.h"

namespace trainer::tokenizer::jinja {
namespace {

using Kind = Token::Kind;
constexpr size_t kAbsent = std::string_view::npos;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_name_letter(char letter) {
  return is_digit(letter) || letter == '_' || ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z');
}

/// Every line break becomes "\n", and the last one is dropped.
std::string with_plain_line_breaks(std::string_view source) {
  std::string text;
  for (size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) != "\r\n") text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(line) {}

  std::vector<Token> run() && {
    while (at_ < source_.size()) {
      size_t open = source_.find('{', at_);
      while (open != kAbsent && std::string_view("{%#").find(peek_at(open + 1)) == kAbsent)
        open = source_.find('{', open + 1);
      read_text(open);
      if (open != kAbsent) read_tag();
    }
    add(Kind::End, "");
    return std::move(tokens_);
  }

 private:
  char peek_at(size_t at) const { return at < source_.size() ? source_[at] : '\0'; }
  char peek(size_t ahead = 0) const { return peek_at(at_ + ahead); }
  void add(Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  void move_to(size_t at) {
    at = std::min(at, source_.size());
    line_ += static_cast<int>(std::count(source_.begin() + at_, source_.begin() + at, '\n'));
    at_ = at;
  }
  bool accept(std::string_view text) {
    if (!source_.substr(at_).starts_with(text)) return false;
    move_to(at_ + text.size());
    return true;
  }

  /// Up to the tag at `open`, less the white space that the tag removes.
  void read_text(size_t open) {
    std::string_view text = source_.substr(at_, open - at_);
    if (open != kAbsent && peek_at(open + 2) == '-') {
      text = without_trailing_space(text);
    } else if (open != kAbsent && peek_at(open + 2) != '+' && peek_at(open + 1) != '{') {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_space(text, line_start) == text.size())
        text = text.substr(0, line_start);
    }
    if (!text.empty()) add(Kind::Text, text);
    move_to(open);
  }

  /// Steps past `close`, if it is next, and past the white space that it removes.
  bool accept_close(const std::string& close) {
    if (accept("-" + close)) {
      move_to(skip_space(source_, at_));
      return true;
    }
    if (close != "}}" && accept("+" + close)) return true;
    if (!accept(close)) return false;
    if (close != "}}") accept("\n");
    return true;
  }

  void read_tag() {
    const char type = peek(1);
    const size_t inside = after_opening(at_);
    if (type == '#') return skip_comment(inside);
    if (type == '%' && is_bare_tag(at_, "raw")) return read_raw();
    add(type == '{' ? Kind::PrintStart : Kind::TagStart, "");
    move_to(inside);
    const int first_line = line_;
    const std::string close = type == '{' ? "}}" : "%}";
    for (int brackets = 0;;) {
      move_to(skip_space(source_, at_));
      if (at_ == source_.size()) {
        line_ = first_line;
        fail("a tag lacks its '{}'", close);
      }
      const int line = line_;
      if (brackets <= 0 && accept_close(close))
        return tokens_.push_back({Kind::Close, close, line});
      if (peek() == '(' || peek() == '[' || peek() == '{') ++brackets;
      if (peek() == ')' || peek() == ']' || peek() == '}') --brackets;
      read_token();
    }
  }

  size_t after_opening(size_t open) const {
    return open + (peek_at(open + 2) == '-' || peek_at(open + 2) == '+' ? 3 : 2);
  }

  void skip_comment(size_t inside) {
    const size_t close = source_.find("#}", inside);
    if (close == kAbsent) fail("a comment lacks its '#}}'");
    const bool has_sign =
        close > inside && (source_[close - 1] == '-' || source_[close - 1] == '+');
    move_to(has_sign ? close - 1 : close);
    accept_close("#}");
  }

  bool is_bare_tag(size_t open, std::string_view name) const {
    const size_t start = skip_space(source_, after_opening(open));
    if (!source_.substr(start).starts_with(name)) return false;
    const std::string_view rest = source_.substr(skip_space(source_, start + name.size()));
    return rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
  }

  void read_raw() {
    move_to(source_.find("%}", at_) + 2);
    if (source_[at_ - 3] == '-') move_to(skip_space(source_, at_));
    size_t open = source_.find("{%", at_);
    while (open != kAbsent && !is_bare_tag(open, "endraw")) open = source_.find("{%", open + 2);
    if (open == kAbsent) fail("'raw' lacks its 'endraw'");
    read_text(open);
    while (!accept_close("%}")) move_to(at_ + 1);
  }

  void read_token() {
    if (peek() == '"' || peek() == '\'') return read_string();
    if (is_digit(peek())) return read_number();
    const size_t start = at_;
    while (is_name_letter(peek())) ++at_;
    if (at_ > start) return add(Kind::Name, source_.substr(start, at_ - start));
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(pair)) return add(Kind::Operator, pair);
    }
    const std::string letter = to_utf8(next_code_point(source_, at_));
    if (std::string_view("+-*/%~()[]{}<>=.,:|").find(letter) == kAbsent)
      fail("'{}' is not expected in a tag", letter);
    add(Kind::Operator, letter);
  }

  void read_number() {
    const bool is_index = source_[at_ - 1] == '.';  // as in pairs.0.1
    std::string text;
    const auto read_digits = [&](size_t prefix) {
      text += source_.substr(at_, prefix);
      for (at_ += prefix; is_digit(peek()) || (peek() == '_' && is_digit(peek(1))); ++at_) {
        if (peek() != '_') text += peek();
      }
    };
    read_digits(0);
    const size_t whole = text.size();
    if (!is_index && peek() == '.' && is_digit(peek(1))) read_digits(1);
    const size_t exponent = peek(1) == '+' || peek(1) == '-' ? 2 : 1;
    if (!is_index && (peek() | 0x20) == 'e' && is_digit(peek(exponent))) read_digits(exponent);
    add(text.size() == whole ? Kind::Integer : Kind::Float, text);
  }

  void read_string() {
    const char quote = source_[at_];
    std::string text;
    size_t at = at_ + 1;
    while (at < source_.size() && source_[at] != quote) {
      if (source_[at] == '\\' && at + 1 < source_.size()) {
        text += read_escape(++at);
      } else {
        text += source_[at++];
      }
    }
    if (at == source_.size()) fail("a string lacks its closing quote");
    add(Kind::String, text);
    move_to(at + 1);
  }

  /// `at` is after the backslash.
  std::string read_escape(size_t& at) const {
    const char letter = source_[at++];
    if (const size_t index = std::string_view("ntrabfv\\'\"").find(letter); index != kAbsent)
      return {"\n\t\r\a\b\f\v\\'\""[index]};
    if (letter == '\n') return {};
    if (letter == 'N' || (letter & 0x80) != 0) fail("this escape in a string is not implemented");
    const bool is_octal = letter >= '0' && letter <= '7';
    const size_t width = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (!is_octal && width == 0) return {'\\', letter};
    if (is_octal) --at;
    const std::string_view digits = source_.substr(at, is_octal ? 3 : width);
    uint32_t number = 0;
    const size_t used =
        std::from_chars(digits.data(), digits.data() + digits.size(), number, is_octal ? 8 : 16)
            .ptr -
        digits.data();
    if (used < width || number > 0x10FFFF || (number >= 0xD800 && number < 0xE000))
      fail("an escape in a string is not a character");
    at += used;
    return to_utf8(number);
  }

  std::string_view source_;
  size_t at_ = 0;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) {
  const std::string text = with_plain_line_breaks(source);
  line = 1;
  return Lexer(text, line).run();
}

}  // namespace trainer::tokenizer::jinja
