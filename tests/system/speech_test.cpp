// wav2vec2 through the real program. speech/make.py stored what Transformers gives.

#include <cmath>
#include <sstream>

#include "framework/config/yaml.h"
#include "tests/system/tiny_models.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

const fs::path kFixture = fs::path(TRAINER_SOURCE_DIR) / "tests/system/speech";
const fs::path kClips = kFixture / "clips.jsonl";
const Words kTranscribe{"mode=generate", setting("generate.input", kClips)};
const Words kQuiet{"model.hidden_dropout=0",     "model.attention_dropout=0",
                   "model.activation_dropout=0", "model.final_dropout=0",
                   "model.layerdrop=0",          "model.mask_time_prob=0"};
const Words kNoisy{"model.feat_proj_dropout=0.1", "model.layerdrop=0.3",
                   "model.mask_feature_prob=0.2", "model.mask_feature_length=2"};

Words job(const fs::path& model = "base") {
  return {"conf=wav2vec2_ctc",
          "device=cpu",
          "launcher.threads=1",
          setting("model.pretrained", kFixture / model),
          setting("data.path", kClips),
          "data.shuffle=false",
          "train.steps=5",
          "train.global_batch_size=5",
          "optim.lr=3e-3",
          "optim.schedule=constant",
          "optim.warmup_steps=0",
          "optim.betas=[0.9,0.95]"};
}

std::string output_of(const Workspace& space, const Words& arguments) {
  const Finished finished = space.run(arguments);
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  return finished.out;
}

config::Node parsed(const std::string& json) { return config::parse_json(json, "output"); }

void flatten(const config::Node& node, std::vector<double>& numbers) {
  if (node.is_number()) numbers.push_back(node.number());
  for (const config::Node& item : node.items()) flatten(item, numbers);
}

std::vector<double> numbers_of(const config::Node& node, const std::string& key) {
  std::vector<double> numbers;
  flatten(*node.find(key), numbers);
  return numbers;
}

std::string line(const fs::path& audio, const std::string& text) {
  return fmt::format(R"({{"audio_filepath": "{}", "text": "{}"}})", audio.string(), text) + "\n";
}

/// A copy of the base model, in whose config.json `from` has become `to`.
fs::path edited_model(const Workspace& space, const std::string& from, const std::string& to) {
  fs::copy(kFixture / "base", space / "edited");
  std::string config = read_file(kFixture / "base/config.json");
  return space.write("edited/config.json", config.replace(config.find(from), from.size(), to))
      .parent_path();
}

TEST_CASE("logits, transcripts and training are Transformers'") {
  const Workspace space;
  for (const std::string model : {"base", "stable"}) {
    INFO(model);
    const config::Node expected = parsed(read_file(kFixture / model / "expected.json"));
    CHECK(output_of(space, job(model) + kTranscribe) == expected.find("transcripts")->text());

    std::istringstream lines(
        output_of(space, job(model) + kTranscribe + Words{"generate.logits=true"}));
    std::vector<double> logits;
    for (std::string text; std::getline(lines, text);)
      flatten(*parsed(text).find("logits"), logits);
    const std::vector<double> theirs = numbers_of(expected, "logits");
    REQUIRE(logits.size() == theirs.size());
    double worst = 0;
    for (size_t i = 0; i < logits.size(); ++i)
      worst = worse(worst, std::fabs(logits[i] - theirs[i]));
    CHECK(worst < 1e-4);

    const Run run = space.train(model, job(model) + kQuiet);
    for (const char* key : {"loss", "grad_norm"})
      CHECK(worst_difference(run.metric(key), numbers_of(expected, key)) < 1e-4);
    CHECK((run.log.find("initialized from seed 1337: wav2vec2.masked_spec_embed") !=
           std::string::npos) == (model == "base"));

    const config::Node scores =
        parsed(output_of(space, job(model) + Words{"mode=eval", "train.micro_batch_size=2"}));
    CHECK(scores.find("loss")->number() == doctest::Approx(numbers_of(expected, "loss")[0]));
    CHECK(scores.find("tokens")->integer() == (model == "base" ? 29 : 5));
  }
}

TEST_CASE("a new vocabulary is learned, scored on any layout and exported") {
  const Workspace space;
  const auto manifest = [&](const std::string& name, const std::string& first) {
    return space.write(name, line(kFixture / "0.wav", first) + line(kFixture / "1.wav", "żó") +
                                 line(kFixture / "2.wav", "x y"));
  };
  const Words headless = job(edited_model(space, "ForCTC", "ForPreTraining")) +
                         Words{setting("data.path", manifest("new.jsonl", "xy żx y"))};
  space.refuses(headless + Words{"mode=eval"}, {"no trained CTC head"});
  const Words train =
      headless + kQuiet + Words{"data.tokenizer=chars", "train.global_batch_size=3"};
  const Run run = space.train("run", train + Words{"train.steps=250", "optim.lr=1e-2"});
  check_mentions(run.log, {"initialized from seed 1337: lm_head.bias and 2 more"});

  space.refuses(train + Words{"model.pretrained=run", setting("data.path", kClips)},
                {"data.tokenizer", "an export"});

  output_of(space, train + Words{"mode=export", "run.dir=run", "export.dir=out"});
  const Words exported = job(space / "out");
  CHECK(output_of(space, exported + Words{"mode=generate", "generate.input=new.jsonl"}) ==
        "xy żx y\nżó\nx y\n");
  // One word changed, one heard too many, and case that does not count.
  const Words evaluate{"mode=eval", setting("data.path", manifest("other.jsonl", "XY  żó"))};
  for (const int ranks : {1, 2}) {
    const config::Node scores =
        parsed(output_of(space, exported + evaluate + Words{setting("launcher.nproc", ranks)}));
    CHECK(scores.find("wer")->number() == 2.0 / 5);
    CHECK(scores.find("cer")->number() == 3.0 / 10);
  }
}

TEST_CASE("every way of loading, and an export, gives the same weights") {
  const Workspace space;
  const Words still = job() + Words{"train.steps=1", "optim.lr=1e-60"};
  const auto weights = space.train("first", still).tensors(1, "model/");
  for (const int ranks : {1, 2, 3}) {
    for (const std::string flag : {"true", "false"}) {
      if (ranks == 2 && !long_run()) continue;
      const Words layout{setting("launcher.nproc", ranks), "fsdp.ram_efficient_loading=" + flag};
      CHECK(space.train(flag + std::to_string(ranks), still + layout).tensors(1, "model/") ==
            weights);
    }
  }
  output_of(space, job() + Words{"mode=export", "export.dir=out"});
  const Words again{setting("model.pretrained", space / "out"), "seed=2"};
  CHECK(space.train("again", still + again).tensors(1, "model/") == weights);
}

TEST_CASE("masks and dropout depend on neither the layout nor a clip's neighbours") {
  const Workspace space;
  const Words noisy = job() + kNoisy + Words{"train.global_batch_size=2", "data.shuffle=true"};
  const Run run = space.train("one", noisy);
  int number = 0;
  for (const Words& other : {Words{"train.micro_batch_size=1", "train.recompute=full"},
                             Words{"launcher.nproc=3"}}) {  // one rank has only padding
    const Run same = space.train(std::to_string(++number), noisy + other);
    for (const char* key : {"loss", "grad_norm"})
      CHECK(worst_difference(same.metric(key), run.metric(key)) < 1e-4);
  }
  const auto frozen = "model/wav2vec2.feature_extractor";
  CHECK(space.train("short", noisy + Words{"train.steps=1"}).tensors(1, frozen) ==
        run.tensors(5, frozen));

  const std::vector<double> quiet =
      space
          .train("quiet",
                 noisy + Words{"model.feat_proj_dropout=0", "model.mask_feature_prob=0"} + kQuiet)
          .metric("loss");
  for (const std::string key : {"layerdrop", "mask_time_prob", "mask_feature_prob"}) {
    const Words only = noisy + Words{"model.feat_proj_dropout=0", "model.mask_feature_prob=0"} +
                       kQuiet + Words{"model." + key + "=0.5"};
    CHECK(worst_difference(space.train(key, only).metric("loss"), quiet) > 1e-3);
  }
}

TEST_CASE("a run resumes exactly in every precision") {
  const Workspace space;
  const std::vector<double> exact = space.train("exact", job() + kNoisy).metric("loss");
  for (const std::string name : {"bf16", "fp8"}) {
    const Words words = job() + kNoisy + precision(name);
    const Run whole = space.train(name, words);
    CHECK(worst_difference(whole.metric("loss"), exact) < 0.1);
    CHECK(whole.metric("loss") != exact);
    space.train(name + "-parts", words + Words{"train.stop_at_step=2"});
    CHECK(space.train(name + "-parts", words).tensors(5) == whole.tensors(5));
  }
  const fs::path other = space.write("other.jsonl", line(kFixture / "1.wav", "BEE"));
  space.refuses(job() + kNoisy + Words{"run.dir=exact", setting("data.path", other)},
                {"the training data's contents"});
}

TEST_CASE("a plan bounds the peak, and is the peak when all clips are the longest") {
  const Workspace space;
  const std::string key = "ranks.0.phases.train.device_peak_bytes";
  const auto planned = [&](const Words& words) {
    return space.train("plan", words + Words{"mode=plan"}).summary(key, "plan.json").integer();
  };
  const int64_t peak = planned(job());
  CHECK(space.train("mixed", job()).summary(key).integer() < peak);
  const Words longest{setting("data.path", space.write("0.jsonl", line(kFixture / "0.wav", "A"))),
                      "model.layerdrop=0"};
  CHECK(space.train("longest", job() + longest).summary(key).integer() == peak);
  CHECK(planned(job() + Words{"data.path=absent.jsonl", "data.seq_len=40"}) > peak);

  const fs::path slower = edited_model(space, "{", "{");
  space.write("edited/preprocessor_config.json", R"({"sampling_rate": 32000})");
  CHECK(space.train("slower", job(slower) + longest).summary(key).integer() ==
        planned(job(slower)));
}

TEST_CASE("clips of all lengths train within the planned footprint") {
  const Workspace space;
  for (const std::string name : {"fp32", "bf16", "fp8"}) {
    for (const int64_t size : {1, 2, 3}) {
      const std::string run = name + std::to_string(size);
      const Words words =
          job() + precision(name) +
          Words{setting("train.global_batch_size", size), "data.shuffle=true", "train.steps=15"};
      const config::Node footprint =
          space.train("plan", words + Words{"mode=plan"})
              .summary("ranks.0.phases.train.device_footprint_bytes", "plan.json");
      CHECK(space.train(run, words + Words{setting("memory.limit", footprint.integer()) + "B"})
                .metric("loss")
                .size() == 15);
    }
  }
}

TEST_CASE("bad clips and settings are named") {
  const Workspace space;
  const std::string good = line(kFixture / "0.wav", "A") + "\n";
  const auto refuses = [&](const std::string& bad, std::initializer_list<std::string> parts) {
    space.refuses(job() + Words{setting("data.path", space.write("bad.jsonl", good + bad))}, parts);
  };
  refuses(line("absent.wav", "A"), {"bad.jsonl: line 3", "absent.wav", "No such file"});
  refuses(line("bad.jsonl", "A"), {"bad.jsonl: line 3", "as audio"});
  refuses(line(kFixture / "1.wav", "AAAAAAA"), {"line 3", "too long", "13 frames", "has 11"});
  space.refuses(job() + Words{"data.seq_len=20"}, {"line 1", "data.seq_len", "0.wav"});
  space.refuses(job() + Words{"model.pad_token_id=5"}, {"model.pad_token_id", "set it to 0"});
  space.refuses(job() + Words{"parallel.pipeline=2", "launcher.nproc=2"}, {"has no stages"});
  space.refuses(job() + Words{"mode=generate"}, {"generate.input"});
  space.refuses(job() + Words{"parallel.tensor=2", "launcher.nproc=2"}, {"parallel.tensor=2"});
  space.refuses(job(edited_model(space, "{", R"({"add_adapter": true, )")),
                {"add_adapter", "not implemented"});
}

TEST_CASE("a language model is scored by its perplexity") {
  const Workspace space;
  const Words evaluate = TinyModel(space, Family::Gpt2).finetune + Words{"mode=eval"};
  const config::Node scores = parsed(output_of(space, evaluate));
  CHECK(scores.find("perplexity")->number() == std::exp(scores.find("loss")->number()));
}

}  // namespace
}  // namespace trainer::testing
