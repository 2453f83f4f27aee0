// Faults that trainers are known to have where pretrained weights meet several ranks.

#include <algorithm>

#include "tests/system/faults.h"

namespace trainer::testing {
namespace {

TEST_CASE("nothing that the meta build left out, such as RoPE's table, is read before it is made") {
  Workspace space;
  const TinyModel model(space, Family::Llama);
  const Words job = model.finetune + Words{"launcher.nproc=3", "train.steps=2"};
  const Run clean = space.train("clean", job);
  space.environment = poisoned_memory();
  const Run poisoned = space.train("poisoned", job);
  check_mentions(poisoned.log, {"filled with NaN"});
  check_identical(poisoned, clean, 2);
}

TEST_CASE("in bf16, every way of loading gives two ranks the loss of one") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  const Words job =
      model.finetune + precision("bf16") + Words{"train.steps=1", "train.micro_batch_size=3"};
  const std::vector<double> alone = space.train("alone", job).metric("loss");
  for (const std::string efficient : {"true", "false"}) {
    for (const std::string synced : {"true", "false"}) {
      const Run run = space.train(
          efficient + synced, job + Words{"launcher.nproc=2", "fsdp.sync_module_states=" + synced,
                                          "fsdp.ram_efficient_loading=" + efficient});
      CHECK(worst_difference(run.metric("loss"), alone) < 1e-6);
    }
  }
}

TEST_CASE("a tied head stays the embedding through sharded steps and a resume") {
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  const Words job = model.finetune + Words{"train.steps=12"};
  const Run alone = space.train("alone", job);
  space.train("run", job + Words{"launcher.nproc=3", "train.stop_at_step=10"});
  const Run run = space.train("run", job + Words{"launcher.nproc=2"});
  CHECK(worst_difference(run.metric("loss"), alone.metric("loss")) < 5e-6);
  CHECK(run.tensors(12, "model/").size() == model.weights.size());
  const std::string name = "model/transformer.wte.weight";
  const std::vector<float> table = run.tensors(12, name).at(name);
  const std::vector<float> expected = alone.tensors(12, name).at(name);
  CHECK(
      std::ranges::equal(table, expected, [](float a, float b) { return std::abs(a - b) < 1e-5; }));
}

TEST_CASE("resident memory falls as ranks are added, and an export holds no whole tensor") {
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  constexpr int64_t kTableBytes = 128 << 20;
  const Words load = model.finetune + Words{"model.pretrained=large", "train.steps=0"};
  std::string config = read_file(model.folder / "config.json");
  space.write("large/config.json",
              config.replace(config.find("101"), 3, std::to_string(kTableBytes / (4 * 32))));
  // Its table is a hole in a second file.
  const std::string header = fmt::format(
      R"({{"wte.weight": {{"dtype": "F32", "shape": [{}, 32], "data_offsets": [0, {}]}}}})",
      kTableBytes / (4 * 32), kTableBytes);
  const uint64_t length = header.size();
  resize_file(
      space.write("large/table", std::string(reinterpret_cast<const char*>(&length), 8) + header),
      8 + length + kTableBytes);
  copy_file(model.folder / "model.safetensors", space / "large/rest");
  space.write("large/model.safetensors.index.json",
              R"({"weight_map": {"wte.weight": "table", "wpe.weight": "rest"}})");

  std::vector<int64_t> peaks;
  for (const int ranks : {1, 2, 4}) {
    const Run run =
        space.train(std::to_string(ranks), load + Words{setting("launcher.nproc", ranks)});
    int64_t peak = 0;
    for (int rank = 0; rank < ranks; ++rank)
      peak = std::max(peak, run.summary(fmt::format("ranks.{}.peak_rss_bytes", rank)).integer());
    peaks.push_back(peak);
  }
  CHECK(peaks[1] < peaks[0] - kTableBytes / 4);
  CHECK(peaks[2] < peaks[1] - kTableBytes / 8);

  const Finished exported =
      space.run(load + Words{"mode=export", "export.dir=out", "export.dtype=bfloat16"});
  REQUIRE_MESSAGE(exported.code == 0, exported.err);
  CHECK(exported.peak_rss_bytes < kTableBytes / 2);
}

}  // namespace
}  // namespace trainer::testing
