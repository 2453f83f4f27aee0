#include "framework/tokenizer/jinja/limits.h"

namespace trainer::tokenizer::jinja {
namespace {

thread_local StepBudget* current_budget = nullptr;

}  // namespace

void throw_fault(fmt::string_view format, fmt::format_args args) {
  throw Fault(fmt::vformat(format, args));
}

StepBudget::StepBudget(int64_t steps)
    : limit_(steps), outer_(std::exchange(current_budget, this)) {}

StepBudget::~StepBudget() { current_budget = outer_; }

void spend(size_t steps) {
  StepBudget* budget = current_budget;
  if (budget == nullptr) return;
  if (steps > static_cast<size_t>(budget->limit_ - budget->spent_))
    fail("it takes more than {} steps, which is the limit", budget->limit_);
  budget->spent_ += static_cast<int64_t>(steps);
}

}  // namespace trainer::tokenizer::jinja
