#pragma once

// UTF-8 text that remembers where each of its bytes came from, through every string operation.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::tokenizer::jinja {

inline constexpr int32_t kNoMessage = -1;

/// The part of a conversation that a value was taken from.
struct Source {
  enum class Field : uint8_t {
    Whole,   ///< The message itself.
    Prose,   ///< Its content or reasoning.
    Detail,  ///< Anything else but the role, such as a tool call.
  };
  int32_t message = kNoMessage;
  Field field = Field::Whole;

  explicit operator bool() const { return message != kNoMessage; }
  bool operator==(const Source&) const = default;
};

/// Bytes with the same history.
struct Run {
  size_t begin = 0, end = 0;
  Source source;                ///< None for the template's own text.
  int32_t writer = kNoMessage;  ///< The message that a loop had reached when they were written.
  bool in_generation = false;   ///< Whether a generation block wrote them.
};

class Text {
 public:
  static constexpr size_t kEnd = std::string::npos;

  Text() = default;
  explicit Text(std::string_view bytes, Source source = {}) { append(bytes, source); }

  const std::string& bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  /// They cover it in order, and none is empty.
  const std::vector<Run>& runs() const { return runs_; }
  /// That of the first run that has one, from byte `from` on.
  Source first_source(size_t from = 0) const;

  void append(std::string_view bytes, Source source = {});
  void append(const Text& other, size_t begin = 0, size_t end = kEnd);
  /// Appends `bytes` with the history of byte `at` of `other`, which they stand for.
  void append_for(std::string_view bytes, const Text& other, size_t at);
  Text part(size_t begin, size_t end = kEnd) const;

  /// These two apply to all from byte `from` on.
  void set_writer(size_t from, int32_t message);
  void set_in_generation(size_t from);

 private:
  void add(std::string_view bytes, Run history);
  size_t run_at(size_t at) const;
  size_t split_at(size_t at);

  std::string bytes_;
  std::vector<Run> runs_;
};

}  // namespace trainer::tokenizer::jinja
