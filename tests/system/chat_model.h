#pragma once

#include "framework/config/yaml.h"
#include "tests/system/tiny_models.h"

namespace trainer::testing {

/// A recorded model with a tokenizer and a chat template, beside chats.jsonl, texts.jsonl and
/// pairs.jsonl. families/make_chat.py stores those, and what Transformers makes of them; for a
/// mixture of experts, make_moe.py does the latter.
class ChatModel : public RecordedModel {
 public:
  ChatModel(const Workspace& space, const std::string& family) : RecordedModel(space, family) {
    const config::Node all = config::parse_json(
        read_file(TRAINER_SOURCE_DIR "/tests/system/families/chat.json"), "chat.json");
    space.write(folder / "tokenizer.json", all.find("tokenizer")->text());
    space.write(folder / "tokenizer_config.json", R"({"eos_token": "<|eos|>"})");
    space.write(folder / "chat_template.jinja", all.find("template")->text());
    for (const std::string name : {"chats", "texts", "pairs"})
      space.write(name + ".jsonl", all.find(name)->text());
    curves_ = family == "qwen3_moe"
                  ? config::parse_json(
                        read_file(TRAINER_SOURCE_DIR "/tests/system/families/moe.json"), "moe.json")
                  : *all.find(family);
    chats = finetune + Words{"data.path=chats.jsonl", "data.seq_len=auto"};
    texts = finetune + Words{"data.path=texts.jsonl"};
    pairs = chats + Words{"data.path=pairs.jsonl", "train.objective=dpo", "train.dpo_beta=0.5"};
  }

  /// Requires each metric that was recorded under `name`.
  void check_curves(const Run& run, const std::string& name, double tolerance = 1e-5) const {
    for (const auto& [metric, values] : curves_.find(name)->entries()) {
      const std::vector<double> actual = run.metric(metric);
      REQUIRE_MESSAGE(actual.size() == values.items().size(), metric);
      for (size_t step = 0; step < actual.size(); ++step) {
        const double expected = values.items()[step].number();
        const double slack = (metric == "grad_norm" ? 10 : 1) * tolerance;
        CHECK_MESSAGE(
            std::abs(actual[step] - expected) <= slack * std::max(1.0, std::abs(expected)), metric,
            " of step ", step + 1, ": ", actual[step], " and ", expected);
      }
    }
  }

  Words chats, texts, pairs;

 private:
  config::Node curves_;
};

/// Three data-parallel ranks, sequence parallelism, a pipeline and context parallelism.
inline std::vector<Words> packed_layouts() {
  return {{"launcher.nproc=3"},
          {"launcher.nproc=2", "parallel.tensor=2", "parallel.sequence=true"},
          {"launcher.nproc=2", "parallel.pipeline=2"},
          {"launcher.nproc=3", "parallel.context=3"}};
}

/// Requires that no rank of a run took more memory than its plan says.
inline void check_within_plan(const Workspace& space, const Words& job) {
  space.train("planned", job + Words{"mode=plan"});
  const Run run = space.train("planned", job);
  const config::Node stages = run.summary("ranks", "plan.json");
  for (const config::Node& planned : stages.items()) {
    for (const std::string field :
         {"device_peak_bytes", "host_peak_bytes", "device_footprint_bytes"}) {
      const std::string key = "phases.train." + field;
      const double bytes =
          run.summary(fmt::format("ranks.{}.{}", planned.find("rank")->integer(), key)).number();
      CHECK_MESSAGE(bytes <= planned.find(key)->number(), key);
      CHECK_MESSAGE(bytes >= 0.9 * planned.find(key)->number(), key);
    }
  }
  std::filesystem::remove_all(run.folder());
}

}  // namespace trainer::testing
