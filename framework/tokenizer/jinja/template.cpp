#include "framework/tokenizer/jinja/template.h"

#include "framework/base/error.h"
#include "framework/io/utf8.h"
#include "framework/tokenizer/jinja/syntax.h"

namespace trainer::tokenizer::jinja {

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  if (source.size() > kMaxSourceBytes) {
    reject("{} is over the limit of {} MiB. Is it a chat template?", name_, kMaxSourceBytes >> 20);
  }
  int line = 1;
  try {
    check_utf8(source);
    program_ = std::make_shared<const Program>(parse(source, line));
  } catch (const TextError& error) {
    reject("{}, {}", name_, error.what());
  } catch (const Fault& fault) {
    reject("{}, line {}: {}. Change the template, or use another.", name_, line, fault.what());
  }
}

Text Template::render(const Value& variables, std::chrono::year_month_day date,
                      int64_t max_steps) const {
  int line = 1;
  try {
    const StepBudget budget(max_steps);
    return interpret(*program_, variables, date, line);
  } catch (const Raised& refusal) {
    reject(R"({}, line {}: it refuses the conversation, saying "{}")", name_, line, refusal.what());
  } catch (const Fault& fault) {
    reject("{}, line {}: {}. Check the conversation, or use another template.", name_, line,
           fault.what());
  }
}

bool Template::has_generation_blocks() const { return program_->has_generation_blocks; }
bool Template::reads_date() const { return program_->reads_date; }

}  // namespace trainer::tokenizer::jinja
