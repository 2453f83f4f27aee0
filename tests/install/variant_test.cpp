#include <algorithm>

#include "tests/install/example.h"
#include "tests/system/chat_model.h"

namespace trainer::testing {
namespace {

TEST_CASE("an outside Llama variant loads Llama, and has its own op, loss term and callback") {
  const Example example("gated_llama");
  const Workspace space;
  const ChatModel model(space, "llama3");
  const Words job =
      model.chats + Words{setting("data.path", space / "chats.jsonl"), "train.steps=4"};
  const auto train = [&](const std::string& name, const Words& more) {
    example.output(Words{example.program} + job + Words{"run.dir=" + name, "optim.lr=1e-2"} + more);
    return Run(example / name);
  };
  const Words gated{"model.recipe=gated_llama", "model.gate_loss_coef=1"};
  const Run llama = train("llama", {});
  const Run one = train("one", gated);
  CHECK(one.metric("loss")[0] == doctest::Approx(llama.metric("loss")[0]).epsilon(1e-6));
  CHECK(one.metric("loss")[3] != doctest::Approx(llama.metric("loss")[3]).epsilon(1e-5));
  CHECK(one.metric("gate_loss")[0] == 0);
  CHECK(one.metric("gate_loss")[3] > 0);
  CHECK(train("free", gated + Words{"model.gate_loss_coef=0"}).metric("gate_loss")[3] >
        one.metric("gate_loss")[3]);
  CHECK(std::ranges::count(read_file(one.folder() / "gates.csv"), '\n') == 4);

  for (const auto& [name, layout] :
       {std::pair{"fsdp", "train.recompute=full"}, {"stages", "parallel.pipeline=2"}}) {
    const Run two = train(name, gated + Words{"launcher.nproc=2", layout});
    CHECK(worst_difference(two.metric("loss"), one.metric("loss")) < 1e-5);
    CHECK(two.metric("gate_loss")[3] == doctest::Approx(one.metric("gate_loss")[3]).epsilon(1e-4));
    CHECK(read_file(two.folder() / "gates.csv").starts_with("1,0\n2,"));
  }

  example.output({example.program, "conf=one/config.yaml", "mode=export", "export.dir=out"});
  check_mentions(read_file(example / "out/config.json"), {R"("model_type": "gated_llama")"});
  const Words evaluate{"mode=eval"};
  CHECK(example.output(Words{example.program} + job + evaluate + Words{"model.pretrained=out"}) ==
        example.output(Words{example.program, "conf=one/config.yaml"} + evaluate));
}

}  // namespace
}  // namespace trainer::testing
