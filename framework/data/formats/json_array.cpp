#include "framework/data/formats/json_array.h"

#include <utility>

#include "framework/base/error.h"

namespace trainer::data {
namespace {

class Splitter {
 public:
  Splitter(std::filesystem::path file, ReadMore text)
      : file_(std::move(file)), text_(std::move(text)) {}

  bool operator()(std::string& lines) {
    block_.clear();
    if (!text_(block_)) {
      if (depth_ == 0 && (next_ == Next::Nothing || next_ == Next::Series || next_ == Next::Start))
        return false;
      reject(
          "{}: is truncated: its JSON breaks off after {} whole records. Download or copy the "
          "file again.",
          file_.string(), records_);
    }
    for (const char letter : block_) {
      const bool is_space = letter == ' ' || letter == '\t' || letter == '\n';
      if (depth_ > 0 || (!is_space && begins_record(letter))) add_to_record(letter, lines);
      line_ += letter == '\n' ? 1 : 0;
    }
    return true;
  }

 private:
  /// What may come between records.
  enum class Next : uint8_t { Start, Element, Comma, Nothing, Series };

  [[noreturn]] void refuse(std::string_view cause) const {
    reject(R"({}: line {} {}. A JSON file must be an array of records, as in [{{"text": "..."}}]. )"
           "If the file is plain text, set data.format=text.",
           file_.string(), line_, cause);
  }

  bool begins_record(char letter) {
    if (next_ == Next::Nothing) refuse("goes on after the end of the array");
    const bool is_in_array = next_ == Next::Element || next_ == Next::Comma;
    if (letter == '{') {
      if (next_ == Next::Comma) refuse("lacks a comma before its record");
      next_ = is_in_array ? Next::Comma : Next::Series;
      return true;
    }
    if ((letter == '[' && next_ == Next::Start) || (letter == ',' && next_ == Next::Comma)) {
      next_ = Next::Element;
    } else if (letter == ']' && is_in_array) {
      next_ = Next::Nothing;
    } else {
      refuse(fmt::format("has no object where record {} should begin", records_ + 1));
    }
    return false;
  }

  void add_to_record(char letter, std::string& lines) {
    if (letter == '\n' && in_string_) refuse("ends inside a string, or the file is truncated");
    lines += letter == '\n' ? ' ' : letter;
    if (std::exchange(is_escaped_, false)) return;
    if (letter == '"') in_string_ = !in_string_;
    if (in_string_) {
      is_escaped_ = letter == '\\';
    } else if (letter == '{') {
      ++depth_;
    } else if (letter == '}' && --depth_ == 0) {
      lines += '\n';
      ++records_;
    }
  }

  std::filesystem::path file_;
  ReadMore text_;
  std::string block_;
  Next next_ = Next::Start;
  int64_t depth_ = 0, records_ = 0, line_ = 1;
  bool in_string_ = false, is_escaped_ = false;
};

}  // namespace

ReadMore split_json_records(const std::filesystem::path& file, ReadMore text) {
  return Splitter(file, std::move(text));
}

}  // namespace trainer::data
