#include "tests/system/tiny_models.h"

namespace trainer::testing {
namespace {

// A step at rate 0 saves the weights as they were loaded.
const Words kOnlyLoad{"train.steps=1", "optim.lr=0"};

Words loading(int ranks, bool ram_efficient, bool synced) {
  return {setting("launcher.nproc", ranks),
          fmt::format("fsdp.ram_efficient_loading={}", ram_efficient),
          fmt::format("fsdp.sync_module_states={}", synced)};
}

int64_t figure(const Run& run, int rank, const std::string& key) {
  return run.summary(fmt::format("ranks.{}.{}", rank, key)).integer();
}

TEST_CASE("initial weights are the same bits for every rank count and loading setting") {
  const Workspace space;
  for (const Family family : kFamilies) {
    const TinyModel model(space, family);
    const auto fresh =
        space.train("fresh" + model.folder.filename().string(), model.from_scratch + kOnlyLoad)
            .tensors(1, "model/");
    CHECK(fresh != model.weights);
    for (int variant = 0; variant < 12; ++variant) {
      if (!long_run() && variant % 2 != (variant / 4 + static_cast<int>(family)) % 2) continue;
      const Words flags =
          loading(1 + variant / 4, (variant & 1) != 0, (variant & 2) != 0) + kOnlyLoad;
      const std::string name = fmt::format("{}-{}", static_cast<int>(family), variant);
      INFO(name);
      CHECK(space.train("p" + name, model.finetune + flags).tensors(1, "model/") == model.weights);
      CHECK(space.train("f" + name, model.from_scratch + flags).tensors(1, "model/") == fresh);
    }
  }
}

TEST_CASE("nothing is allocated before the load, and then only the shard") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  const Words job = model.finetune + Words{"train.steps=0", "fp8.enabled=true"};
  const Run from_root = space.train("root", job + loading(3, true, true));
  const Run own = space.train("own", job + loading(3, true, false));
  const Run whole = space.train("whole", job + loading(3, false, false));
  const int64_t model_bytes = 4 * from_root.summary("parameters").integer();
  constexpr int64_t kRopeBytes = 24 * 16 * 4 + 8 * 4;

  for (int rank = 0; rank < 3; ++rank) {
    const int64_t shard_bytes = 4 * figure(own, rank, "parameters");
    CHECK(shard_bytes < model_bytes * 0.35);
    for (const Run* run : {&from_root, &own, &whole}) {
      for (const std::string phase : {"build", "convert", "shard"}) {
        CHECK(figure(*run, rank, "phases." + phase + ".device_peak_bytes") == 0);
        CHECK(figure(*run, rank, "phases." + phase + ".host_peak_bytes") == 0);
      }
      CHECK(figure(*run, rank, "phases.load.device_peak_bytes") == shard_bytes + kRopeBytes);
      CHECK(figure(*run, rank, "phases.train.device_peak_bytes") < shard_bytes + kRopeBytes);
    }
    CHECK(figure(from_root, rank, "weight_bytes_read") == (rank == 0 ? model_bytes : 0));
    CHECK(figure(own, rank, "weight_bytes_read") == shard_bytes);
    CHECK(figure(whole, rank, "weight_bytes_read") == model_bytes);
    CHECK(figure(from_root, rank, "phases.load.host_peak_bytes") < model_bytes / 2);
    CHECK(figure(whole, rank, "phases.load.host_peak_bytes") >= model_bytes);
  }
  check_mentions(from_root.log, {"rank 0 reads"});
  CHECK(!std::filesystem::exists(own.folder() / "checkpoints"));
  CHECK(own.summary("fp8.converted").items().size() == 14);
  check_mentions(own.summary("fp8.skipped.lm_head").text(), {"fp8.exclude"});
}

TEST_CASE("the pretrained files need exist only where rank 0 runs") {
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  space.write("elsewhere/empty", "");
  const Words rank = Words{trainer_program()} + model.finetune + kOnlyLoad +
                     Words{"model.pretrained=gpt2", setting("run.dir", space / "run")};
  const Words command = Words{mpirun_program(), "--oversubscribe", "-n", "1"} + rank +
                        Words{":", "-n", "1", "--wdir", space / "elsewhere"} + rank;
  const Finished finished = Child(command, space.path()).wait();
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  CHECK(Run(space / "run").tensors(1, "model/") == model.weights);
}

TEST_CASE("a run's weights start a new run, with new moments") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  const Run old = space.train("old", model.finetune + kOnlyLoad);
  const Run direct = space.train("direct", model.finetune);
  for (const auto& source : {old.folder(), old.checkpoint(1)}) {
    const Run warm = space.train("warm-" + source.filename().string(),
                                 model.finetune + Words{setting("model.pretrained", source)});
    CHECK(warm.tensors(6) == direct.tensors(6));
  }
}

TEST_CASE("a pretrained folder that does not fit is refused by name, with nothing written") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  const Words job = model.finetune + Words{"run.dir=run"};
  const std::string original = read_file(model.folder / "config.json");
  const auto edit = [&](const std::string& from, const std::string& to) {
    space.write(model.folder / "config.json",
                std::string(original).replace(original.find(from), from.size(), to));
  };
  space.refuses(job + Words{"model.hidden_size=64"},
                {"model.hidden_size", "64", "32", "config.json"});
  space.refuses(job + Words{"model.n_embd=32"}, {"model.n_embd"});
  space.refuses(job + Words{"model=gpt2_nano"}, {"model.recipe", "llama"});
  space.refuses(job + Words{"data.seq_len=65"}, {"data.seq_len", "max_position_embeddings"});
  edit("\"llama3\"", "\"dynamic\"");
  space.refuses(job, {"rope_type", "dynamic", "config.json"});
  edit("\"llama\"", "\"mamba\"");
  space.refuses(job, {"mamba", "config.json", "gpt2, llama"});
  edit("\"head_dim\"", "\"hidden_act\": \"relu\", \"head_dim\"");
  space.refuses(job, {"hidden_act", "relu"});
  edit("\"intermediate_size\": 80", "\"intermediate_size\": 96");
  space.refuses(job + Words{"launcher.nproc=2"},
                {"model.layers.0.mlp.gate_proj.weight", "[80, 32]"});
  CHECK(!std::filesystem::exists(space / "run"));
}

}  // namespace
}  // namespace trainer::testing
