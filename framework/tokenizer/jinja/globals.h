#pragma once

// The functions that Jinja and Transformers give every template.

#include <chrono>
#include <deque>

#include "framework/tokenizer/jinja/limits.h"
#include "framework/tokenizer/jinja/value.h"

namespace trainer::tokenizer::jinja {

/// The template's own refusal of its input, by `raise_exception`.
class Raised : public Fault {
 public:
  using Fault::Fault;
};

/// Those of one rendering, whose namespaces it owns.
class Globals {
 public:
  explicit Globals(std::chrono::year_month_day date) : date_(date) {}

  std::optional<Value> find(std::string_view name);

 private:
  Value make_namespace(const Arguments& arguments);

  std::chrono::year_month_day date_;
  std::deque<Entries> namespaces_;
};

}  // namespace trainer::tokenizer::jinja
