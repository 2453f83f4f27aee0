#include "framework/data/text/preview.h"

#include <nlohmann/json.hpp>

namespace trainer::data {
namespace {

/// Tokens that are all targets, or none.
struct Run {
  bool is_target;
  std::vector<int32_t> ids;
};

/// With its middle left out if it is long, since the ends show whether the mask is right.
std::string text_of(const Run& run, const tokenizer::Tokenizer& tokenizer) {
  constexpr int64_t kShownAtEachEnd = 40;
  std::string text;
  for (int64_t at = 0; at < std::ssize(run.ids); ++at) {
    if (at == kShownAtEachEnd && std::ssize(run.ids) > 2 * kShownAtEachEnd) {
      text += " [...] ";
      at = std::ssize(run.ids) - kShownAtEachEnd;
    }
    text += tokenizer.decode_next(run.ids[at]);
  }
  return run.is_target ? "«" + text + "»" : text;
}

std::string quote_sequence(std::span<const int32_t> tokens, std::span<const int32_t> targets,
                           const tokenizer::Tokenizer& tokenizer) {
  constexpr size_t kMaxRuns = 8;
  std::vector<Run> runs{{false, {tokens[0]}}};
  for (size_t at = 0; at < tokens.size(); ++at) {
    const bool is_target = targets[at] >= 0;
    if (!is_target && at + 1 == tokens.size()) break;  // a last token is read only as a target
    if (runs.back().is_target != is_target) runs.push_back({is_target});
    runs.back().ids.push_back(is_target ? targets[at] : tokens[at + 1]);
  }
  std::string text;
  for (size_t at = 0; at < std::min(runs.size(), kMaxRuns); ++at)
    text += text_of(runs[at], tokenizer);
  if (runs.size() > kMaxRuns) text += " [...]";
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

std::string preview(const Dataset& dataset, const tokenizer::Tokenizer& tokenizer) {
  const int64_t length = dataset.length(0);
  std::vector<int32_t> tokens(length), targets(length), positions(length);
  const auto bytes = [](std::vector<int32_t>& ids) {
    return reinterpret_cast<std::byte*>(ids.data());
  };
  dataset.read(0, std::array{bytes(tokens), bytes(targets), bytes(positions)});
  std::string line = "the first record, with its «targets» marked:";
  for (int64_t first = 0, end = 0; first < length; first = end) {
    end = std::find(positions.begin() + first + 1, positions.end(), 0) - positions.begin();
    line += "\n  " + quote_sequence(std::span(tokens).subspan(first, end - first),
                                    std::span(targets).subspan(first, end - first), tokenizer);
  }
  return line;
}

}  // namespace trainer::data
