#include "framework/tokenizer/jinja/text.h"

#include <algorithm>

#include "framework/tokenizer/jinja/limits.h"

namespace trainer::tokenizer::jinja {

Source Text::first_source(size_t from) const {
  for (size_t index = run_at(from); index < runs_.size(); ++index) {
    spend(1);
    if (runs_[index].source) return runs_[index].source;
  }
  return {};
}

void Text::append(std::string_view bytes, Source source) { add(bytes, {.source = source}); }

void Text::append(const Text& other, size_t begin, size_t end) {
  end = std::min(end, other.size());
  for (size_t index = other.run_at(begin); begin < end; ++index) {
    const Run& run = other.runs_[index];
    add(std::string_view(other.bytes_).substr(begin, std::min(run.end, end) - begin), run);
    begin = run.end;
  }
}

void Text::append_for(std::string_view bytes, const Text& other, size_t at) {
  add(bytes, other.runs_.at(other.run_at(at)));
}

Text Text::part(size_t begin, size_t end) const {
  Text part;
  part.append(*this, begin, end);
  return part;
}

void Text::set_writer(size_t from, int32_t message) {
  for (size_t index = split_at(from); index < runs_.size(); ++index) runs_[index].writer = message;
}

void Text::set_in_generation(size_t from) {
  for (size_t index = split_at(from); index < runs_.size(); ++index)
    runs_[index].in_generation = true;
}

void Text::add(std::string_view bytes, Run history) {
  if (bytes.empty()) return;
  if (bytes.size() > kMaxTextBytes - size())
    fail("it makes a text of more than {} MiB, which is the limit", kMaxTextBytes >> 20);
  spend_on_bytes(bytes.size());
  history.begin = size();
  history.end = bytes_.append(bytes).size();
  if (!runs_.empty() && runs_.back().source == history.source &&
      runs_.back().writer == history.writer &&
      runs_.back().in_generation == history.in_generation) {
    runs_.back().end = history.end;
  } else {
    runs_.push_back(history);
  }
}

size_t Text::run_at(size_t at) const {
  if (at == 0) return 0;
  const auto is_before = [at](const Run& run) { return run.end <= at; };
  return std::partition_point(runs_.begin(), runs_.end(), is_before) - runs_.begin();
}

size_t Text::split_at(size_t at) {
  const size_t index = run_at(at);
  spend((runs_.size() - index) / 8);
  if (index == runs_.size() || runs_[index].begin == at) return index;
  Run front = runs_[index];
  front.end = runs_[index].begin = at;
  runs_.insert(runs_.begin() + static_cast<ptrdiff_t>(index), front);
  return index + 1;
}

}  // namespace trainer::tokenizer::jinja
