#include "framework/tokenizer/chat/turns.h"

#include <algorithm>
#include <cctype>
#include <tuple>

#include "framework/base/error.h"
#include "framework/tokenizer/jinja/strings.h"

namespace trainer::tokenizer::chat {
namespace {

using jinja::kNoMessage;
using jinja::Run;
using Field = jinja::Source::Field;

void extend(Turn& turn, const Run& run) {
  if (!turn.has_text()) turn.said.begin = run.begin;
  turn.said.end = run.end;
  turn.has_details |= run.source.field != Field::Prose;
}

/// A template may loop over the messages several times. A message's turn is the pass that wrote its
/// content, or else the one that wrote most.
void add_passes(const std::vector<Run>& runs, std::vector<Turn>& turns) {
  std::vector<std::tuple<bool, bool, size_t>> ranks(turns.size());
  for (size_t at = 0; at < runs.size();) {
    const int32_t writer = runs[at].writer;
    Turn pass{.written = {runs[at].begin, 0}};
    bool has_prose = false;
    for (; at < runs.size() && runs[at].writer == writer; ++at) {
      pass.written.end = runs[at].end;
      if (writer == kNoMessage || runs[at].source.message != writer) continue;
      extend(pass, runs[at]);
      has_prose |= runs[at].source.field == Field::Prose;
    }
    const std::tuple rank{has_prose, pass.has_text(), pass.written.end - pass.written.begin};
    if (writer == kNoMessage || rank < ranks[writer]) continue;
    ranks[writer] = rank;
    turns[writer] = pass;
  }
}

/// For a message that was written outside any loop, or gathered in a variable first.
void add_loose_turns(const jinja::Text& text, std::vector<Turn>& turns) {
  Turn* open = nullptr;
  size_t previous_end = 0;
  for (const Run& run : text.runs()) {
    if (!run.source) continue;
    Turn& turn = turns[run.source.message];
    if (open != nullptr && open != &turn) std::exchange(open, nullptr)->written.end = run.begin;
    if (!turn.is_written() && run.writer == kNoMessage) {
      turn = {.written = {previous_end, text.size()}, .is_loose = true};
      open = &turn;
    }
    if (open != nullptr) extend(turn, run);
    previous_end = run.end;
  }
}

/// The end of the last run before `limit` that passes `is_wanted`, or 0.
size_t end_of_last(const jinja::Text& text, size_t limit, bool (*is_wanted)(const Run&)) {
  size_t end = 0;
  for (const Run& run : text.runs()) {
    if (run.end > limit) break;
    if (is_wanted(run)) end = run.end;
  }
  return end;
}

bool is_word_byte(char byte) {
  return std::isalnum(static_cast<uint8_t>(byte)) != 0 || (byte & 0x80) != 0;
}

/// How much of `prompt` starts `text`. If not all, then only whole tags and words count, so that
/// "<think>" shares nothing with "</think>", and none of the bytes from `said` on.
size_t shared_length(std::string_view prompt, std::string_view text, size_t said) {
  if (text.starts_with(prompt)) return prompt.size();
  size_t length = std::ranges::mismatch(prompt, text.substr(0, said)).in1 - prompt.begin();
  const size_t bracket = prompt.substr(0, length).find_last_of("<>[]");
  if (bracket != std::string_view::npos && (prompt[bracket] == '<' || prompt[bracket] == '['))
    return bracket;
  while (length > 0 && is_word_byte(prompt[length - 1]) && is_word_byte(prompt[length])) --length;
  return length;
}

/// The length of the header that starts `text`, whose message begins at `said`.
size_t header_length(std::string_view prompt, std::string_view text, size_t said) {
  const std::string_view before = text.substr(0, said);
  const std::string_view core = prompt.substr(jinja::skip_space(prompt, 0));
  if (core.empty()) return shared_length(prompt, text, said);
  // The turn may start with something else: white space, or the end of the turn before.
  size_t start = before.find(jinja::without_trailing_space(core));
  if (start == std::string_view::npos) start = jinja::skip_space(before, 0);
  const size_t shared = shared_length(core, text.substr(start), before.size() - start);
  return shared > 0 ? start + shared : shared_length(prompt, text, said);
}

}  // namespace

std::vector<Turn> turns_of(const Rendering& rendering) {
  std::vector<Turn> turns(rendering.messages.size());
  add_passes(rendering.text.runs(), turns);
  add_loose_turns(rendering.text, turns);
  for (const Run& run : rendering.text.runs()) {
    if (!run.source) continue;
    Turn& turn = turns[run.source.message];
    const bool is_inside = run.begin >= turn.written.begin && run.end <= turn.written.end;
    if (is_inside || (turn.is_written() && run.source.field != Field::Prose)) continue;
    if (!std::exchange(turn.has_stray_content, true)) turn.host = run.writer;
  }
  return turns;
}

std::optional<size_t> Headers::end_of(size_t message) {
  const Turn& turn = turns_[message];
  const std::string_view text =
      std::string_view(rendering_.text.bytes())
          .substr(turn.written.begin, turn.written.end - turn.written.begin);
  const size_t said = turn.has_text() ? turn.said.begin - turn.written.begin : text.size();
  const std::string role = message == 0 ? "" : rendering_.role(message - 1);
  const std::string key = turn.is_loose ? "loose " + role : role;
  if (!prompts_.contains(key)) prompts_[key] = prompt_for(message);
  const std::optional<Prompt>& prompt = prompts_[key];
  if (turn.is_loose) {
    if (!prompt || !text.starts_with(prompt->own)) return std::nullopt;
    return turn.written.begin + prompt->own.size();
  }
  if (prompt && prompt->own.empty() && role == "user") return end_in_question(message, *prompt);
  const size_t length = prompt ? header_length(prompt->own, text, said) : 0;
  if (length > 0 || (prompt && role == "user")) return turn.written.begin + length;
  // Some templates give no prompt after a tool's result, but do write a header there.
  const std::optional<Prompt>& usual = prompt_after_user();
  if (!usual) return prompt ? std::optional(turn.written.begin) : std::nullopt;
  return turn.written.begin + header_length(usual->own, text.substr(0, said), said);
}

/// For a header that is written with the question. What it has beyond the prompt is a target.
size_t Headers::end_in_question(size_t message, const Prompt& prompt) const {
  const size_t from = turns_[message - 1].said.end, begin = turns_[message].written.begin;
  if (from == 0 || from >= begin) return begin;
  const std::string_view gap = std::string_view(rendering_.text.bytes()).substr(from, begin - from);
  const size_t shared = shared_length(prompt.tail, gap, gap.size());
  const bool is_one_word = gap.find_first_of(" \n", shared) == std::string_view::npos;
  return shared > 0 && is_one_word ? from + shared : begin;
}

std::optional<Headers::Prompt> Headers::prompt_for(size_t message) const {
  if (message == 0) return std::nullopt;
  jinja::Text prompt;
  try {
    prompt = renderer_.render_prompt_for(rendering_, message);
  } catch (const InputError&) {
    return std::nullopt;
  }
  // Earlier turns may be written differently there, so compare only from the last message text on.
  const auto is_said = [](const Run& run) { return static_cast<bool>(run.source); };
  const size_t begin = turns_[message].written.begin;
  const size_t anchor = end_of_last(rendering_.text, begin, is_said);
  const std::string gap = rendering_.text.bytes().substr(anchor, begin - anchor);
  const std::string tail = prompt.bytes().substr(end_of_last(prompt, prompt.size(), is_said));
  const auto is_written = [](const Run& run) { return run.source || run.writer != kNoMessage; };
  const size_t written = end_of_last(prompt, prompt.size(), is_written);
  return Prompt{tail.starts_with(gap) ? tail.substr(gap.size()) : prompt.bytes().substr(written),
                turns_[message - 1].has_text() ? tail : ""};
}

const std::optional<Headers::Prompt>& Headers::prompt_after_user() {
  if (prompts_["user"]) return prompts_["user"];
  const auto [entry, is_new] = prompts_.try_emplace("a probe");
  if (!is_new) return entry->second;
  try {
    const Rendering probe = renderer_.render_probe(Probe::OneTurn);
    const std::vector<Turn> turns = turns_of(probe);
    if (!turns[1].is_loose) entry->second = Headers(renderer_, probe, turns).prompt_for(1);
  } catch (const InputError&) {
    entry->second.reset();
  }
  return entry->second;
}

}  // namespace trainer::tokenizer::chat
