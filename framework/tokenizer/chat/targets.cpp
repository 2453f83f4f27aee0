#include "framework/tokenizer/chat/targets.h"

#include <algorithm>

#include "framework/base/error.h"
#include "framework/tokenizer/chat/turns.h"
#include "framework/tokenizer/jinja/strings.h"

namespace trainer::tokenizer::chat {
namespace {

using jinja::kNoMessage;
using jinja::Run;

class Marker {
 public:
  Marker(const Format& format, const Rendering& rendering)
      : format_(format),
        rendering_(rendering),
        text_(rendering.text.bytes()),
        turns_(turns_of(rendering)),
        headers_(format.renderer, rendering, turns_) {
    out_.ids = format.tokenizer.encode(text_);
    std::optional<std::vector<Span>> spans = token_spans(format.tokenizer, text_, out_.ids);
    if (!spans) {
      reject(
          "{}: the tokens do not decode to the text that it wrote, so its targets cannot be "
          "told. Use another tokenizer.",
          format.options.name);
    }
    spans_ = std::move(*spans);
    count_oddities();
    if (lacks_final_eos()) {
      out_.ids.push_back(format.options.stop_ids[0]);
      spans_.push_back({text_.size(), text_.size() + 1});
    }
  }

  Encoded mark(const std::optional<std::vector<bool>>& is_trained) && {
    out_.is_target.assign(out_.ids.size(), is_trained ? 0 : 1);
    if (!is_trained) return std::move(out_);
    if (format_.renderer.parsed().has_generation_blocks()) {
      mark_generation_blocks(*is_trained);
    } else {
      for (size_t message = 0; message < turns_.size(); ++message) {
        if (rendering_.is_assistant(message)) mark_turn(message, *is_trained);
      }
    }
    return std::move(out_);
  }

 private:
  [[noreturn]] void refuse(size_t message, std::string_view cause) const {
    reject(
        "{}: the targets of message {} cannot be told, since {}. Put {{% generation %}} and "
        "{{% endgeneration %}} around what the assistant writes, inside the loop over the "
        "messages, or use another template.",
        format_.options.name, message + 1, cause);
  }

  /// The first token that has a byte from `at` on, or is an added space there.
  size_t token_at(size_t at) const {
    const auto is_before = [at](Span span) { return span.end <= at && span.begin < at; };
    return std::partition_point(spans_.begin(), spans_.end(), is_before) - spans_.begin();
  }

  std::span<const Run> runs_in(Span span) const {
    const std::vector<Run>& runs = rendering_.text.runs();
    const auto first = std::partition_point(runs.begin(), runs.end(),
                                            [&](const Run& run) { return run.end <= span.begin; });
    return {first, std::partition_point(first, runs.end(),
                                        [&](const Run& run) { return run.begin < span.end; })};
  }

  bool is_said(Span span) const {
    return std::ranges::any_of(runs_in(span), [](const Run& run) { return bool{run.source}; });
  }
  bool is_stop(size_t token) const {
    return std::ranges::count(format_.options.stop_ids, out_.ids[token]) > 0;
  }
  bool is_control(size_t token) const {
    const size_t begin = spans_[token].begin;
    return is_stop(token) || (format_.tokenizer.kind_of(out_.ids[token]) != TokenKind::Ordinary &&
                              jinja::skip_space(text_, begin) < spans_[token].end);
  }

  /// The end of the first stop token that the template itself wrote in `span`.
  std::optional<size_t> end_of_stop(Span span) const {
    for (size_t at = token_at(span.begin); at < spans_.size() && spans_[at].begin < span.end;
         ++at) {
      if (is_stop(at) && !is_said(spans_[at])) return spans_[at].end;
    }
    return std::nullopt;
  }

  void count_oddities() {
    for (size_t token = 0; token < spans_.size(); ++token) {
      if (format_.tokenizer.kind_of(out_.ids[token]) != TokenKind::Special) continue;
      // The unknown token is special too, but stands for other text.
      if (!text_.substr(spans_[token].begin)
               .starts_with(format_.tokenizer.decode_next(out_.ids[token])))
        continue;
      // All of it, or it is the template's own, as in "<|" + message.name + "|>".
      const auto runs = runs_in(spans_[token]);
      if (std::ranges::all_of(runs, [](const Run& run) { return bool{run.source}; }))
        ++out_.special_tokens_in_messages;
    }
    for (size_t message = 0; message < turns_.size(); ++message) {
      const Turn& turn = turns_[message];
      if (rendering_.messages[message].find("tool_calls") != nullptr && !turn.has_details &&
          !turn.has_stray_content) {
        ++out_.unwritten_tool_calls;
      }
    }
  }

  bool lacks_final_eos() const {
    if (turns_.empty() || !rendering_.is_assistant(turns_.size() - 1) ||
        !turns_.back().is_written() || format_.options.stop_ids.empty() ||
        format_.renderer.parsed().has_generation_blocks()) {
      return false;
    }
    const size_t from = std::max(turns_.back().said.end, turns_.back().written.begin);
    for (size_t token = token_at(from); token < spans_.size(); ++token) {
      if (spans_[token].begin >= from &&
          (format_.ends_by_marker ? is_stop(token) : is_control(token)))
        return false;
    }
    return true;
  }

  /// A token that is partly in the span is a target, as in Transformers.
  void mark_span(Span span) {
    if (span.begin >= span.end) return;
    for (size_t at = token_at(span.begin); at < spans_.size() && spans_[at].begin < span.end; ++at)
      out_.is_target[at] = 1;
  }

  void mark_generation_blocks(const std::vector<bool>& is_trained) {
    std::optional<size_t> left_out;
    for (size_t message = 0; message < turns_.size(); ++message) {
      if (rendering_.is_assistant(message) && !is_trained[message]) left_out = message;
    }
    for (const Run& run : rendering_.text.runs()) {
      if (!run.in_generation) continue;
      if (left_out && (run.writer == kNoMessage || !rendering_.is_assistant(run.writer)))
        refuse(*left_out, "a generation block belongs to no assistant's message");
      if (!left_out || is_trained[run.writer]) mark_span({run.begin, run.end});
    }
  }

  void mark_turn(size_t message, const std::vector<bool>& is_trained) {
    const Turn& turn = turns_[message];
    const bool is_merged =
        !turn.is_written() && turn.host != kNoMessage && rendering_.is_assistant(turn.host);
    if (is_merged && is_trained[turn.host] != is_trained[message])
      refuse(message, "the template joins it to a message that is trained differently");
    if (is_merged || !is_trained[message]) return;
    if (turn.has_stray_content)
      refuse(message, "the template writes its content in several places");
    if (!turn.is_written()) refuse(message, "the template writes nothing of it");
    const std::optional<size_t> begin = headers_.end_of(message);
    if (!begin) refuse(message, "the generation prompt does not show where its header ends");

    // Some templates write the tools' results inside the turn that called them.
    Span results{turn.written.end, *begin};
    size_t said_end = *begin;
    for (const Run& run : runs_in({*begin, turn.written.end})) {
      if (!run.source) continue;
      if (rendering_.is_assistant(run.source.message)) {
        said_end = run.end;
      } else {
        results = {std::min(results.begin, run.begin), run.end};
      }
    }
    const bool has_results = results.begin < turn.written.end;
    const bool may_have_results = message + 1 < turns_.size() &&
                                  rendering_.role(message + 1) == "tool" &&
                                  !turns_[message + 1].is_written();
    const std::optional<size_t> pause =
        has_results || may_have_results ? end_of_stop({*begin, results.begin}) : std::nullopt;
    if (has_results && !pause)
      refuse(message, "its turn holds another message, with no stop token before that");
    if (!pause) return mark_span({*begin, end_of_turn(message, said_end)});
    mark_span({*begin, *pause});
    for (const Run& run : runs_in({std::max(*pause, results.end), turn.written.end})) {
      if (run.source.field == jinja::Source::Field::Prose)
        return mark_span({run.begin, end_of_turn(message, said_end)});
    }
  }

  /// `from` is the end of what the message says.
  size_t end_of_turn(size_t message, size_t from) const {
    const Turn& turn = turns_[message];
    const bool is_last = message + 1 == turns_.size();
    if (const auto end = end_of_stop({from, is_last ? text_.size() + 1 : turn.written.end}))
      return *end;
    if (turn.is_loose) refuse(message, "no stop token follows its text");
    const size_t closed =
        from + jinja::without_trailing_space(text_.substr(from, turn.written.end - from)).size();
    if (is_last) return closed;
    if (format_.ends_by_marker) return end_of_marker(turn.written.end).value_or(closed);
    const size_t next = jinja::skip_space(text_, turn.written.end);
    return closed > from ? closed : end_of_stop({next, next + 1}).value_or(closed);
  }

  /// The next role's marker is one token, or else the rest of its line before that role's text.
  std::optional<size_t> end_of_marker(size_t from) const {
    const size_t begin = jinja::skip_space(text_, from);
    size_t end = std::min(text_.find('\n', begin), text_.size());
    for (const Run& run : runs_in({begin, end})) {
      if (run.source) end = std::clamp(run.begin, begin, end);
    }
    if (end == begin) return std::nullopt;
    if (const size_t token = token_at(begin); token < spans_.size() && is_control(token))
      return spans_[token].end;
    return begin + jinja::without_trailing_space(text_.substr(begin, end - begin)).size();
  }

  const Format& format_;
  const Rendering& rendering_;
  std::string_view text_;
  std::vector<Turn> turns_;
  Headers headers_;
  std::vector<Span> spans_;
  Encoded out_;
};

/// The targets of the first assistant's turn of a probe, without white space at their end. Empty if
/// the template refuses it.
std::vector<int32_t> targets_in(const Format& format, Probe probe) {
  std::vector<int32_t> targets;
  try {
    const Rendering rendering = format.renderer.render_probe(probe);
    std::vector<bool> is_trained(rendering.messages.size());
    is_trained[1] = true;
    const Encoded encoded = encode_rendering(format, rendering, is_trained);
    for (size_t at = 0; at < encoded.ids.size(); ++at) {
      if (encoded.is_target[at] != 0) targets.push_back(encoded.ids[at]);
    }
  } catch (const InputError&) {
    return {};
  }
  while (!targets.empty() &&
         format.tokenizer.decode_next(targets.back()).find_first_not_of(" \t\r\n") ==
             std::string::npos) {
    targets.pop_back();
  }
  return targets;
}

}  // namespace

bool leaves_turns_open(const Renderer& renderer) {
  try {
    const Rendering probe = renderer.render_probe(Probe::TwoTurns);
    const Turn turn = turns_of(probe)[1];
    return turn.has_text() &&
           jinja::skip_space(probe.text.bytes(), turn.said.end) >= turn.written.end;
  } catch (const InputError&) {
    return false;
  }
}

Encoded encode_rendering(const Format& format, const Rendering& rendering,
                         const std::optional<std::vector<bool>>& is_trained) {
  return Marker(format, rendering).mark(is_trained);
}

std::vector<int32_t> find_end_of_turn_ids(const Format& format) {
  std::vector<int32_t> ends, inner;
  for (const Probe probe : {Probe::OneTurn, Probe::TwoTurns, Probe::Reasoning, Probe::ToolCall}) {
    const std::vector<int32_t> targets = targets_in(format, probe);
    if (targets.empty()) continue;
    const int32_t end = targets.back();
    const bool is_control = format.tokenizer.kind_of(end) != TokenKind::Ordinary ||
                            std::ranges::count(format.options.stop_ids, end) > 0;
    if (is_control && std::ranges::count(ends, end) == 0) ends.push_back(end);
    // A token that also closes the reasoning, as gpt-oss's <|end|> does, must not stop generation.
    if (probe == Probe::Reasoning) {
      const auto is_text = [&](int32_t id) {
        return format.tokenizer.kind_of(id) == TokenKind::Ordinary &&
               format.tokenizer.decode_next(id) != "\n";
      };
      inner.assign(targets.begin(), std::find_if(targets.rbegin(), targets.rend(), is_text).base());
    }
  }
  std::erase_if(ends, [&](int32_t id) { return std::ranges::count(inner, id) > 0; });
  return ends;
}

}  // namespace trainer::tokenizer::chat
