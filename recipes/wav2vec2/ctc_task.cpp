#include "recipes/wav2vec2/ctc_task.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "framework/config/yaml.h"
#include "recipes/wav2vec2/transcripts.h"

namespace trainer::recipes::wav2vec2 {
namespace {

namespace audio = data::audio;

constexpr const char* kInputKey = "generate.input";

bool lacks_head(const config::Node& pretrained) {
  const config::Node* names = pretrained.find("architectures");
  return names && !names->items().empty() &&
         std::ranges::count(names->items(), config::Node(kArchitecture)) == 0;
}

std::string with_logits(const audio::Utterance& utterance, const std::string& text,
                        std::span<const float> logits, int64_t classes) {
  using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, int64_t,
                                    uint64_t, float>;
  Json line{{"audio_filepath", utterance.sound.path.string()}, {"text", text}};
  for (auto frame = logits.begin(); frame != logits.end(); frame += classes)
    line["logits"].push_back(std::vector(frame, frame + classes));
  return line.dump(-1, ' ', false, Json::error_handler_t::replace);
}

class Transcription final : public CtcTask {
 public:
  explicit Transcription(Config& config) : config_(config) {}

  bool has_new_head() const override { return new_head_; }
  std::map<std::string, std::string> files() const override { return processor_.files(); }

  bool plan_reads_data(const data::Options& /*options*/) const override { return true; }

  void inherit(const data::Options& /*options*/, const Inheritance& inheritance) override {
    if (const std::string saved = inheritance.saved("preprocessor"); !saved.empty()) {
      processor_ = audio::Processor::restore(saved);
      origin_ = Origin::Checkpoint;
    }
    if (!inheritance.read) return;
    processor_ = audio::Processor(inheritance.read, inheritance.source);
    origin_ = Origin::Pretrained;
    new_head_ = lacks_head(
        config::parse_json(inheritance.read("config.json").value_or("{}"), inheritance.source));
  }

  std::string preprocessor() const override { return processor_.serialize(); }

  data::Splits open_data(data::Options& options, DataUse use) override {
    check(options);
    if (use == DataUse::Plan) return plan_data(options);
    const bool trains = use == DataUse::Train;
    audio::Manifests manifests;
    if (use != DataUse::Placeholder) manifests = {options, trains};
    choose_vocabulary(options, manifests.train);
    if (new_head_ && !trains) {
      reject("this model has no trained CTC head{}; fine-tune it with conf=wav2vec2_ctc first",
             options.tokenizer == "auto" ? "" : " for the vocabulary of data.tokenizer");
    }
    if (!processor_.vocabulary()) {
      reject(
          "data.tokenizer: the model has no vocab.json; set it to the path of one, or to chars "
          "to train on the letters of the transcripts");
    }
    settle_classes();
    if (use == DataUse::Placeholder) return placeholder(1);
    data::Splits splits = audio::open_speech(std::move(manifests), format(), options);
    validation_ = std::static_pointer_cast<const audio::Speech>(splits.validation);
    return splits;
  }

  std::unique_ptr<ops::Objective> objective(const objectives::Options& options) const override {
    options.require_defaults("a model with the CTC loss");
    return nullptr;
  }

  std::unique_ptr<Scorer> scorer() const override {
    return make_error_rates(*validation_, config_.framing(), decoder());
  }

  void check_generation(const GenerateOptions& options) const override {
    for (const audio::Utterance& utterance : audio::list_sounds(kInputKey, options.input))
      audio::check_sound(utterance, format());
  }

  void generate(const Generation& generation) const override {
    Device& device = generation.device;
    for (const auto& utterance : audio::list_sounds(kInputKey, generation.options.input)) {
      const std::vector<float> samples =
          utterance.blaming([&] { return processor_.input_values(utterance.sound); });
      const nn::Batch batch{
          {audio::kAudioField, device.empty(DType::F32, {1, std::ssize(samples)})},
          {audio::kLengthsField, device.host(DType::I32, {1, 2})}};
      device.write(batch.at(audio::kAudioField), samples.data());
      *batch.at(audio::kLengthsField).data<audio::ClipLengths>() = {
          static_cast<int32_t>(samples.size()), 0};
      const std::vector<float> logits =
          generation.predict(batch, config_.framing().frames_in(std::ssize(samples)));
      std::string text = decoder()(logits);
      if (processor_.lowers_case()) text = audio::lower_case(text);
      if (generation.options.logits)
        text = with_logits(utterance, text, logits, *config_.vocab_size);
      generation.print(text + "\n");
    }
  }

 private:
  enum class Origin : uint8_t { None, Pretrained, Checkpoint };

  void check(const data::Options& options) const {
    config_.check();
    const int64_t most = config_.framing().frames_in(audio::kLongestSeconds * processor_.rate());
    if (options.seq_len > most) {
      reject("data.seq_len is {}, but the longest clip, of {} s, has {} frames; lower it",
             *options.seq_len, audio::kLongestSeconds, most);
    }
    if (options.tokenizer == "bytes")
      reject("data.tokenizer: speech takes auto, chars or the path of a vocab.json, and not bytes");
  }

  data::Splits plan_data(const data::Options& options) {
    if (!options.seq_len && options.path.empty())
      reject("a plan needs the longest clip; set data.path, or data.seq_len to its frames");
    audio::Manifests manifests;
    if (!options.seq_len || options.tokenizer == "chars") manifests = {options, true};
    choose_vocabulary(options, manifests.train);
    settle_classes();
    if (options.seq_len) return placeholder(*options.seq_len);
    return audio::open_speech(std::move(manifests), format(), options);
  }

  /// A vocabulary other than the model's own takes a new head.
  void choose_vocabulary(const data::Options& options, std::span<const audio::Utterance> train) {
    if (options.tokenizer == "auto") return;
    const std::optional<audio::Vocabulary>& own = processor_.vocabulary();
    if (origin_ == Origin::Checkpoint && train.empty()) return;
    audio::Processor chosen = processor_;
    const bool learns = options.tokenizer == "chars";
    learns ? chosen.learn_vocabulary(train) : chosen.read_vocabulary(options.tokenizer);
    if (own == chosen.vocabulary()) return;
    if (origin_ == Origin::Checkpoint) {
      const auto can_spell = [&](const audio::Utterance& utterance) {
        return own && own->spell(utterance.text).first_unknown.empty();
      };
      if (learns && std::ranges::all_of(train, can_spell)) return;
      reject(
          "data.tokenizer is not the vocabulary that the checkpoint was trained with; set it to "
          "auto, or start from an export of the checkpoint");
    }
    // A vocab.json may only supply what a trained model's folder lacks.
    if (learns || own || new_head_ || origin_ == Origin::None) {
      new_head_ = origin_ == Origin::Pretrained;
      config_.vocab_size = chosen.vocabulary()->size();
      config_.pad_token_id = chosen.vocabulary()->blank();
    }
    processor_ = std::move(chosen);
  }

  void settle_classes() {
    const std::optional<audio::Vocabulary>& vocabulary = processor_.vocabulary();
    if (!config_.vocab_size && !vocabulary)
      reject("model.vocab_size: there is no vocabulary to take it from; set data.tokenizer=chars");
    if (!config_.vocab_size) config_.vocab_size = vocabulary->size();
    const int64_t needed = std::max(config_.pad_token_id + 1, vocabulary ? vocabulary->size() : 0);
    if (*config_.vocab_size < needed) {
      reject(
          "model.vocab_size is {}, but the vocabulary and model.pad_token_id take {} classes; "
          "use the vocab.json that the model was trained with",
          *config_.vocab_size, needed);
    }
    if (vocabulary && vocabulary->spells_with(config_.pad_token_id)) {
      reject("model.pad_token_id is CTC's blank, but {} is a token of the vocabulary; set it to {}",
             config_.pad_token_id, vocabulary->blank());
    }
  }

  audio::SpeechFormat format() const {
    return {processor_, config_.framing(), config_.ctc_loss_reduction == Reduction::Sum};
  }
  data::Splits placeholder(int64_t frames) const {
    return {std::make_shared<audio::Speech>(std::vector<audio::Clip>(), format(),
                                            config_.framing().max_samples(frames))};
  }
  GreedyDecoder decoder() const {
    return {*processor_.vocabulary(), *config_.vocab_size, config_.pad_token_id};
  }

  Config& config_;
  audio::Processor processor_;
  Origin origin_ = Origin::None;
  bool new_head_ = false;
  std::shared_ptr<const audio::Speech> validation_;
};

}  // namespace

std::unique_ptr<CtcTask> make_ctc_task(Config& config) {
  return std::make_unique<Transcription>(config);
}

}  // namespace trainer::recipes::wav2vec2
