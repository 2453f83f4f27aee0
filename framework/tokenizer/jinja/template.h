#pragma once

#include <chrono>

#include "framework/tokenizer/jinja/limits.h"
#include "framework/tokenizer/jinja/value.h"

namespace trainer::tokenizer::jinja {

struct Program;

/// A Jinja template, as Transformers runs one. Any thread may use it. Each fault, whether in
/// parsing or in rendering, is an InputError that starts with the name and the line.
class Template {
 public:
  Template(std::string_view source, std::string name);

  /// `variables` is a mapping. `date` is what `strftime_now` prints.
  Text render(const Value& variables, std::chrono::year_month_day date,
              int64_t max_steps = kMaxSteps) const;

  bool has_generation_blocks() const;
  bool reads_date() const;

 private:
  std::string name_;
  std::shared_ptr<const Program> program_;
};

}  // namespace trainer::tokenizer::jinja
