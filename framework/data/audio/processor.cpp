#include "framework/data/audio/processor.h"

#include <set>

#include <nlohmann/json.hpp>

#include "framework/base/json.h"
#include "framework/io/mapped_file.h"
#include "framework/io/utf8.h"

namespace trainer::data::audio {
namespace {

using Json = nlohmann::json;

constexpr const char* kFeatureExtractorFile = "preprocessor_config.json";
constexpr const char* kVocabularyFile = "vocab.json";
constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
constexpr const char* kTokenizerClass = "Wav2Vec2CTCTokenizer";
constexpr int64_t kMaxClasses = 1 << 18;
constexpr size_t kLongestToken = 256;
constexpr int64_t kLargestFileBytes = 16 << 20;

/// `fallback` if the key is absent or null, and otherwise a value of the same type.
template <class T>
T setting(const Json& settings, const char* key, const T& fallback, const std::string& source) {
  if (!settings.contains(key) || settings[key].is_null()) return fallback;
  // A token may be written with its options.
  const Json& value = settings[key].contains("content") ? settings[key]["content"] : settings[key];
  const std::string wanted = Json(fallback).type_name();
  if (value.type_name() != wanted)
    reject("{}: {} is a JSON {}; make it a {}", source, key, value.type_name(), wanted);
  return value.get<T>();
}

/// The names that Transformers' defaults and its tutorial give a special token.
std::string usual_mark(const Json& tokens, const char* first, const char* second) {
  return !tokens.contains(first) && tokens.contains(second) ? second : first;
}

}  // namespace

Processor::Processor() { set_feature_extractor("{}", ""); }

Processor::Processor(const ReadFile& read, const std::string& folder) {
  const auto path = [&](const char* name) { return folder + "/" + name; };
  const auto object = [&](const char* name) {
    return parse_json_object(read(name).value_or("{}"), path(name));
  };
  // Transformers 5 saves the first inside the second.
  const Json extractor = object(kFeatureExtractorFile);
  if (extractor.empty()) {
    set_feature_extractor(
        object("processor_config.json").value("feature_extractor", Json::object()).dump(),
        path("processor_config.json"));
  } else {
    set_feature_extractor(extractor.dump(), path(kFeatureExtractorFile));
  }
  const std::optional<std::string> tokens = read(kVocabularyFile);
  if (!tokens) return;
  Json tokenizer = object(kTokenizerConfigFile);
  tokenizer.update(object("special_tokens_map.json"));
  set_tokenizer(*tokens, tokenizer.dump(), path(kVocabularyFile));
}

void Processor::set_feature_extractor(const std::string& settings, const std::string& source) {
  Json json = parse_json_object(settings, source);
  const double rate = setting(json, "sampling_rate", 16000.0, source);
  if (rate < kLowestRate || rate > kHighestRate || rate != std::floor(rate)) {
    reject("{}: sampling_rate is {}; make it an integer from {} to {}", source, rate, kLowestRate,
           kHighestRate);
  }
  if (setting(json, "feature_size", 1.0, source) != 1)
    reject("{}: feature_size is not 1; only models that take raw waveforms can be loaded", source);
  json["sampling_rate"] = rate_ = static_cast<int64_t>(rate);
  json["do_normalize"] = standardizes_ = setting(json, "do_normalize", true, source);
  json["feature_extractor_type"] = "Wav2Vec2FeatureExtractor";
  json["processor_class"] = "Wav2Vec2Processor";  // with no language model
  files_[kFeatureExtractorFile] = json.dump(2) + "\n";
}

void Processor::set_tokenizer(const std::string& tokens, const std::string& settings,
                              const std::string& source) {
  const Json table = parse_json_object(tokens, source);
  std::map<std::string, int32_t, std::less<>> ids;
  std::map<int32_t, std::string> owners;
  for (const auto& [token, id] : table.items()) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= kMaxClasses ||
        token.size() > kLongestToken) {
      reject(
          R"({}: "{:.40}": {:.40} is not a token of up to {} bytes with an id below {}; write one )"
          R"(language's vocabulary, as in {{"<pad>": 0, "|": 1, "a": 2}})",
          source, token, id.dump(-1, ' ', true), kLongestToken, kMaxClasses);
    }
    ids[token] = id.get<int32_t>();
    if (const auto [owner, is_new] = owners.emplace(ids[token], token); !is_new) {
      reject(R"({}: "{}" and "{}" share the id {}; give each token its own)", source, owner->second,
             token, owner->first);
    }
  }

  const std::string its_settings = fmt::format("{}, with its {}", source, kTokenizerConfigFile);
  Json json = Json::parse(settings);
  const auto settle = [&](const char* key, const auto& fallback) {
    auto value = setting(json, key, fallback, its_settings);
    json[key] = value;
    return value;
  };
  if (const std::string name = settle("tokenizer_class", std::string(kTokenizerClass));
      name != kTokenizerClass) {
    reject("{}: tokenizer_class is {}, which is not implemented; only {} is", its_settings, name,
           kTokenizerClass);
  }
  const Vocabulary::Marks marks{settle("pad_token", usual_mark(table, "<pad>", "[PAD]")),
                                settle("unk_token", usual_mark(table, "<unk>", "[UNK]")),
                                settle("word_delimiter_token", usual_mark(table, "|", " "))};
  if (!ids.contains(marks.blank))
    reject(R"({} has no "{}", which is CTC's blank; add it)", source, marks.blank);
  lowers_case_ = settle("do_lower_case", false);
  json["processor_class"] = "Wav2Vec2Processor";
  vocabulary_.emplace(std::move(ids), marks);
  files_[kVocabularyFile] = table.dump(2) + "\n";
  files_[kTokenizerConfigFile] = json.dump(2) + "\n";
}

Processor Processor::restore(const std::string& saved) {
  const std::string source = "the checkpoint's processor";
  const Json files = parse_json_object(saved, source);
  return {[&](const std::string& name) {
            return files.contains(name) ? std::optional(files[name].dump()) : std::nullopt;
          },
          source};
}

std::string Processor::serialize() const {
  Json all;
  for (const auto& [name, text] : files_) all[name] = Json::parse(text);
  return all.dump();
}

void Processor::read_vocabulary(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path file = is_directory(path, error) ? path / kVocabularyFile : path;
  if (!is_regular_file(file, error) || file_size(file, error) > kLargestFileBytes) {
    reject(
        "data.tokenizer: {} is not a file of up to 16 MiB. Name a vocab.json, or set "
        "data.tokenizer=chars, or auto for the model's.",
        file.string());
  }
  set_tokenizer(std::string(MappedFile(file).bytes()), "{}", file);
}

void Processor::learn_vocabulary(std::span<const Utterance> utterances) {
  std::set<char32_t> letters;
  for (const Utterance& utterance : utterances) {
    for (const std::string& word : words_of(utterance.text)) {
      for (size_t at = 0; at < word.size();) letters.insert(next_code_point(word, at));
    }
  }
  // In the places that published models give them.
  Json tokens{{"<pad>", 0}, {"<s>", 1}, {"</s>", 2}, {"<unk>", 3}, {"|", 4}};
  for (const char32_t letter : letters) tokens.emplace(to_utf8(letter), tokens.size());
  set_tokenizer(tokens.dump(), "{}", "the transcripts' vocabulary");
}

std::vector<float> Processor::input_values(const Sound& sound) const {
  std::vector<float> samples = read_sound(sound, rate_);
  if (standardizes_) standardize(samples);
  return samples;
}

}  // namespace trainer::data::audio
