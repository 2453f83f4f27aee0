#include <cmath>
#include <cstring>
#include <numbers>
#include <random>

#include <sndfile.h>

#include "framework/data/audio/speech.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

using namespace data::audio;
namespace fs = std::filesystem;

double tone(double seconds) { return 0.2 * std::sin(2 * std::numbers::pi * 440 * seconds); }

/// Half a second, in channels whose mean is the tone.
fs::path write_tone(const fs::path& path, int format, int rate, int channels) {
  std::vector<double> samples;
  for (int frame = 0; frame < rate / 2; ++frame) {
    for (int channel = 0; channel < channels; ++channel)
      samples.push_back(tone(1.0 * frame / rate) + 0.05 * (2 * channel + 1 - channels));
  }
  SF_INFO info{.samplerate = rate, .channels = channels, .format = format};
  SNDFILE* file = sf_open(path.c_str(), SFM_WRITE, &info);
  REQUIRE(file);
  CHECK(sf_writef_double(file, samples.data(), rate / 2) == rate / 2);
  CHECK(sf_close(file) == 0);
  return path;
}

/// Away from the ends, where the resampler hears silence.
double distance_from_tone(const std::vector<float>& samples, double offset) {
  double worst = 0;
  for (size_t i = 400; i + 400 < samples.size(); ++i)
    worst = worse(worst, std::fabs(samples[i] - tone(offset + static_cast<double>(i) / 16000)));
  return worst;
}

TEST_CASE("any format, rate and channel count gives the same sound") {
  const TempDir folder;
  for (const int format : {SF_FORMAT_WAV | SF_FORMAT_PCM_16, SF_FORMAT_WAV | SF_FORMAT_FLOAT,
                           SF_FORMAT_FLAC | SF_FORMAT_PCM_24}) {
    for (const auto& [rate, channels] : {std::pair{8000, 1}, {16000, 2}, {44100, 6}}) {
      const fs::path path = write_tone(folder / "tone", format, rate, channels);
      CHECK(inspect_sound({path}, 16000).samples == 8000);
      CHECK(read_sound({path}, 16000).size() == 8000);
      CHECK(distance_from_tone(read_sound({path}, 16000), 0) < 2e-4);
      const std::vector<float> part = read_sound({path, 0.13, 0.25}, 16000);
      CHECK(part.size() == 4000);
      CHECK(distance_from_tone(part, 0.13) < 2e-4);
    }
  }
}

TEST_CASE("a WAV file that was written to a pipe is read to its end") {
  const TempDir folder;
  const fs::path path = write_tone(folder / "a.wav", SF_FORMAT_WAV | SF_FORMAT_PCM_16, 16000, 1);
  std::string bytes = read_file(path);
  for (const uint32_t promised : {0x7FFFF000U, 0xFFFFFFFFU}) {
    std::memcpy(&bytes[bytes.find("data") + 4], &promised, sizeof(promised));
    CHECK(read_sound({folder.write("b.wav", bytes)}, 16000) == read_sound({path}, 16000));
  }
}

TEST_CASE("a corrupt sound is named") {
  const TempDir folder;
  const fs::path flac = write_tone(folder / "a.flac", SF_FORMAT_FLAC | SF_FORMAT_PCM_16, 44100, 1);
  const auto fault = [](const Sound& sound) {
    return message_of<InputError>([&] { read_sound(sound, 16000); });
  };
  check_mentions(fault({flac, 2}), {"a.flac", "offset"});
  check_mentions(fault({flac, 0.25, 2}), {"a.flac", "duration"});
  check_mentions(fault({folder.path()}), {"not a file"});
  const std::string bytes = read_file(flac);
  check_mentions(fault({folder.write("b.flac", bytes.substr(0, bytes.size() / 2))}),
                 {"b.flac", "truncated"});
  std::string floats =
      read_file(write_tone(folder / "c.wav", SF_FORMAT_WAV | SF_FORMAT_FLOAT, 8000, 1));
  check_mentions(fault({folder.write("d.wav", floats.substr(0, floats.size() * 9 / 10))}),
                 {"d.wav", "truncated"});
  floats.replace(floats.size() - 4, 4, "\xFF\xFF\xFF\x7F");
  check_mentions(fault({folder.write("c.wav", floats)}), {"c.wav", "not numbers"});
}

TEST_CASE("a validation manifest in the training folder is left out, and other fields are logged") {
  const TempDir folder;
  folder.write("train.jsonl", R"({"audio_filepath": "a.wav", "text": "train", "snr": NaN})");
  data::Options options{
      .path = {folder.path()},
      .val_path = {folder.write("val.jsonl", R"({"audio_filepath": "b.wav", "text": "val"})")}};
  std::string log;
  options.work.note = [&](const std::string& line) { log += line; };
  const Manifests manifests(options, true);
  REQUIRE(manifests.train.size() == 1);
  CHECK(manifests.train[0].text == "train");
  CHECK(manifests.misreadings.size() == 1);
  check_mentions(log, {"val.jsonl", "snr"});
}

TEST_CASE("a manifest reads the same however it was saved, and damage is only ever refused") {
  const TempDir folder;
  std::mt19937 random(9);
  const auto pick = [&](const std::vector<std::string>& choices) {
    return choices[random() % choices.size()];
  };
  const auto read = [&](const std::string& text) {
    return read_manifest(folder.write("m.jsonl", text), Transcripts::Required);
  };
  int refused = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const std::string end = pick({"\n", "\r\n", "\r"});
    std::string text = pick({"", "\xEF\xBB\xBF"});
    std::vector<int> lines;
    for (int line = 1; line < 5; ++line) {
      text += line > 1 ? end : "";
      if (random() % 4 == 0) {
        text += pick({"", " \t"});
        continue;
      }
      lines.push_back(line);
      text +=
          fmt::format(R"({}{{"text": "{}", {}"audio_filepath": "{}.wav"}})", pick({"", "  "}),
                      pick({"é a", R"(\u00e9 a)"}),
                      pick({"", R"("duration": 1.5, )", R"("offset": null, "x": [{}], )"}), line);
    }
    text += pick({"", end});
    const std::vector<Utterance> all = read(text);
    REQUIRE(all.size() == lines.size());
    for (size_t i = 0; i < all.size(); ++i) {
      CHECK(all[i].text == "é a");
      CHECK(all[i].sound.path == folder / fmt::format("{}.wav", lines[i]));
      CHECK(!all[i].sound.seconds);
      CHECK(all[i].origin.ends_with(fmt::format("m.jsonl: line {}", lines[i])));
    }
    text[random() % text.size()] = static_cast<char>(random());
    try {
      read(text);
    } catch (const InputError& error) {
      check_mentions(error.what(), {"m.jsonl: line "});
      ++refused;
    }
  }
  CHECK(refused > 100);

  const auto fault = [&](const std::string& text) {
    return message_of<InputError>([&] { read(text); });
  };
  check_mentions(fault(std::string(400000, '[') + std::string(400000, ']')), {"not an object"});
  check_mentions(fault(std::string(kLongestLineBytes + 1, '[')), {"limit"});
  check_mentions(fault(R"({"audio_filepath": "a", "text": 1})"), {"text", "not a string"});
  check_mentions(fault(R"({"audio_filepath": "a", "offset": -1})"), {"offset"});
  check_mentions(fault(R"({"audio": "a"})"), {"audio_filepath"});
}

TEST_CASE("a vocabulary spells in its own case, and decodes runs") {
  const TempDir folder;
  Processor processor;
  processor.read_vocabulary(folder.write(
      "vocab.json",
      R"({"É": 0, "ch": 1, "|": 2, "[UNK]": 3, "[PAD]": 4, "c": 5, "\u0327": 6, "\u095b": 7})"));
  const Vocabulary vocabulary = Processor::restore(processor.serialize()).vocabulary().value();
  const Vocabulary::Spelling spelling = vocabulary.spell(" éch\t\u00a0C? ");
  CHECK(spelling.labels == std::vector{0, 1, 2, 5, 3});
  CHECK(spelling.text == "Éch c?");
  CHECK(spelling.first_unknown == "?");
  CHECK(vocabulary.spell("e\u0301\u00e7").labels == std::vector{0, 5, 6});
  CHECK(vocabulary.spell("\u095b\u091c\u093c").labels == std::vector{7, 7});
  CHECK(vocabulary.decode(std::vector{2, 0, 0, 4, 0, 2, 2, 1, 4, 2}) == "ÉÉ ch");
  for (const char* bad : {R"({"a": 0})", R"({"eng": {"<pad>": 0}})", R"({"<pad>": -1})", "[]",
                          R"({"<pad>": 0, "a": 0})"}) {
    const fs::path path = folder.write("bad.json", bad);
    check_mentions(message_of<InputError>([&] { processor.read_vocabulary(path); }), {"bad.json"});
  }
}

}  // namespace
}  // namespace trainer::testing
