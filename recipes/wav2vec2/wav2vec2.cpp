#include "recipes/wav2vec2/wav2vec2.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "framework/config/yaml.h"
#include "recipes/wav2vec2/model.h"
#include "recipes/wav2vec2/transcripts.h"

namespace trainer::recipes {
namespace wav2vec2 {
namespace {

namespace audio = data::audio;

constexpr const char* kArchitecture = "Wav2Vec2ForCTC";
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

class Wav2Vec2 final : public Recipe {
 public:
  void declare(config::Section model) override { config_.declare(model); }

  void translate(config::Node& pretrained) const override {
    check_implemented(pretrained);
    if (!pretrained.find("vocab_size")) pretrained.set("vocab_size", 32);
  }

  bool is_adjustable(const std::string& key) const override {
    // The last two change with the vocabulary.
    return key.ends_with("_dropout") || key.starts_with("mask_") || key == "layerdrop" ||
           key == "apply_spec_augment" || key == "ctc_loss_reduction" ||
           key == "initializer_range" || key == "vocab_size" || key == "pad_token_id";
  }

  void restore_preprocessor(const std::string& saved) override {
    if (saved.empty()) return;
    processor_ = audio::Processor::restore(saved);
    origin_ = Origin::Checkpoint;
  }

  void read_preprocessor(const data::Options& /*options*/, const ReadFile& read,
                         const std::string& source) override {
    processor_ = audio::Processor(read, source);
    origin_ = Origin::Pretrained;
    new_head_ = lacks_head(config::parse_json(read("config.json").value_or("{}"), source));
  }

  bool preprocessor_decides_shapes() const override { return true; }

  std::string preprocessor() const override { return processor_.serialize(); }

  data::Splits open_data(const data::Options& options, DataUse use) override {
    check(options);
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

  data::Splits plan_data(const data::Options& options) override {
    check(options);
    if (!options.seq_len && options.path.empty())
      reject("a plan needs the longest clip; set data.path, or data.seq_len to its frames");
    audio::Manifests manifests;
    if (!options.seq_len || options.tokenizer == "chars") manifests = {options, true};
    choose_vocabulary(options, manifests.train);
    settle_classes();
    if (options.seq_len) return placeholder(*options.seq_len);
    return audio::open_speech(std::move(manifests), format(), options);
  }

  std::unique_ptr<nn::Model> build() const override {
    return make_model(config_, {.has_new_head = new_head_});
  }

  std::optional<std::string> parameter_name(const std::string& stored) const override {
    if (stored.starts_with("lm_head.")) return new_head_ ? std::nullopt : std::optional(stored);
    for (const char* for_pretraining : {"quantizer.", "project_q.", "project_hid."}) {
      if (stored.starts_with(for_pretraining)) return std::nullopt;
    }
    std::string name = stored.starts_with("wav2vec2.") ? stored : "wav2vec2." + stored;
    if (name.ends_with(".weight_g")) return name.erase(name.rfind('.')).append(kLengthSuffix);
    if (name.ends_with(".weight_v")) return name.erase(name.rfind('.')).append(kDirectionSuffix);
    return name;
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

  Exported to_transformers(config::Node config, bool /*is_pretrained*/) const override {
    config.set("architectures", config::Node::list({kArchitecture}));
    const bool masks = config_.mask_time_prob > 0 || config_.mask_feature_prob > 0;
    return {std::move(config), processor_.files(),
            make_model(config_, {.has_mask_embedding = masks})};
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

  Config config_;
  audio::Processor processor_;
  Origin origin_ = Origin::None;
  bool new_head_ = false;  // the pretrained files have none that fits
  std::shared_ptr<const audio::Speech> validation_;
};

}  // namespace
}  // namespace wav2vec2

std::unique_ptr<Recipe> make_wav2vec2() { return std::make_unique<wav2vec2::Wav2Vec2>(); }

}  // namespace trainer::recipes
