#include "framework/modes/generation.h"

#include <functional>
#include <iostream>

#include <unistd.h>

#include "framework/base/terminal.h"
#include "framework/engine/evaluate.h"
#include "framework/engine/step.h"
#include "framework/parallel/schedule.h"

namespace trainer::modes {
namespace {

/// The last rank's output, on every rank: only the last stage has one, and machines may round
/// apart.
std::vector<float> share_output(const engine::Runtime& runtime, const Tensor& output) {
  std::vector<float> values;
  if (output) values = engine::read_floats(runtime.device, output);
  const int last = runtime.world.size() - 1;
  size_t count = values.size();
  runtime.world.broadcast(std::as_writable_bytes(std::span(&count, 1)), last);
  values.resize(count);
  runtime.world.broadcast(std::as_writable_bytes(std::span(values)), last);
  return values;
}

/// From rank 0's standard input.
std::optional<std::string> read_line(const comm::World& world) {
  // A mark in front tells an empty line from the end of the input.
  const std::string marked = world.ask_root([] {
    if (isatty(STDIN_FILENO) != 0) print_to_stderr("> ");
    std::string line;
    return std::getline(std::cin, line) ? '+' + line : "";
  });
  return marked.empty() ? std::nullopt : std::optional(marked.substr(1));
}

/// Forward passes, with what they keep from one to the next.
class Predictor {
 public:
  Predictor(const engine::Runtime& runtime, const engine::Resolved& spec,
            engine::ShardedModel& model)
      : runtime_(runtime),
        spec_(spec),
        model_(model),
        context_(engine::begin_passes(runtime, spec.settings, model, 1)),
        positions_(spec.data.train->seq_len()) {}

  void start_sequence(int64_t positions) {
    cache_ = {positions};
    context_.cache = positions > 0 ? &cache_ : nullptr;
    context_.first_position = 0;
    cover(positions);
  }

  std::vector<float> predict(const nn::Batch& batch, int64_t seq_len) {
    cover(seq_len);
    context_.seq_len = seq_len;
    std::vector<float> output =
        share_output(runtime_, parallel::infer(*model_.fsdp, context_, batch).value);
    if (!context_.cache) return output;
    if (spec_.settings.mode == engine::Mode::Generate && !std::exchange(has_logged_, true))
      log_memory();
    context_.first_position += seq_len;
    return output;
  }

 private:
  void cover(int64_t positions) {
    if (positions <= positions_) return;
    positions_ = positions;
    model_.module->walk(
        [&](nn::Module& module) { module.make_buffers(runtime_.device, positions_); });
  }

  void log_memory() const {
    int64_t bytes = 0;
    for (const auto& [layer, tensor] : cache_.layers) bytes += tensor.bytes();
    runtime_.console.info("device memory: {}, of which {} is the KV cache for {} tokens",
                          format_bytes(runtime_.device.device_pool().live_bytes()),
                          format_bytes(bytes), cache_.positions);
  }

  const engine::Runtime& runtime_;
  const engine::Resolved& spec_;
  engine::ShardedModel& model_;
  ops::KeyValueCache cache_;
  ops::Context context_;
  bool has_logged_ = false;
  int64_t positions_;  ///< The positions that the model's buffers cover.
};

}  // namespace

void print_generation(const engine::Runtime& runtime, const engine::Resolved& spec,
                      engine::ShardedModel& model) {
  Predictor predictor(runtime, spec, model);
  spec.task().generate({.options = spec.settings.generate,
                        .seed = static_cast<uint64_t>(spec.settings.seed),
                        .device = runtime.device,
                        .is_pretrained = !spec.lineage.config_json.empty(),
                        .predict = std::bind_front(&Predictor::predict, &predictor),
                        .print = [&](std::string_view text) { runtime.console.result(text); },
                        .start_sequence = std::bind_front(&Predictor::start_sequence, &predictor),
                        .read_line = std::bind_front(read_line, std::cref(runtime.world)),
                        .follows_training = spec.settings.mode == engine::Mode::Train});
  model.fsdp->release_weights();
}

}  // namespace trainer::modes
