#include "framework/comm/stop_request.h"
#include "framework/data/text/chat_format.h"
#include "framework/data/text/tokens.h"
#include "framework/engine/open_data.h"
#include "framework/engine/resolve.h"
#include "framework/modes/modes.h"

namespace trainer::modes {
namespace {

/// `spec` is the model's, if the job names one.
void write_tokens(const engine::Runtime& runtime, data::Options options,
                  const engine::Origin& origin, const std::optional<engine::Resolved>& spec,
                  const std::filesystem::path& output) {
  std::shared_ptr<const tokenizer::Tokenizer> tokenizer;
  std::optional<int64_t> vocab_size;
  if (spec) {
    if (spec->data.train->fields().at(0).name != "tokens") {
      reject("prepare.output holds tokens, which a {} model does not read; remove the key",
             spec->settings.model.recipe.value_or(""));
    }
    if (const std::string saved = spec->task().preprocessor(); !saved.empty()) {
      tokenizer = tokenizer::Tokenizer::restore(
          saved, origin.pretrained ? origin.pretrained->folder().string() : "the model");
    }
    if (const config::Node* size = spec->config.find("model.vocab_size"))
      vocab_size = size->integer();
  }
  if (options.chat_template != "auto")
    data::use_chat_template(options, data::read_chat_template(options.chat_template));
  runtime.console.info("wrote {} to {}",
                       data::prepare_tokens(options, tokenizer, vocab_size, output),
                       output.string());
}

}  // namespace

ExitCode prepare(const engine::Runtime& runtime, const engine::Settings& settings) {
  const engine::Origin origin = engine::find_origin(runtime, settings, {});
  std::optional<engine::Resolved> spec;
  if (origin.checkpoint || origin.pretrained || settings.model.recipe)
    spec = engine::resolve(runtime, settings, origin, DataUse::Placeholder);
  engine::Settings equipped = spec ? spec->settings : settings;
  if (!spec) {
    engine::equip_data_options(runtime, origin, DataUse::Train, equipped);
    Lineage beside_tokenizer;
    trace_lineage(runtime.world, {}, equipped.data, beside_tokenizer);
    beside_tokenizer.inform(equipped.data);
  }
  if (origin.pretrained) {
    origin.pretrained->fetch_weights();
    runtime.console.info("the model is in {}", origin.pretrained->folder().string());
  }
  if (!settings.prepare_output) {
    runtime.console.info("no data is prepared, as prepare.output is not set");
    return kDone;
  }
  comm::agree_or_stop(runtime.world, [&] {
    if (runtime.world.is_root())
      write_tokens(runtime, equipped.data, origin, spec, *settings.prepare_output);
  });
  return kDone;
}

}  // namespace trainer::modes
