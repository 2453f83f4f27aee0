// Packed records and documents give what each gives alone, in any micro-batch and layout.

#include <fmt/ranges.h>

#include "tests/system/chat_model.h"

namespace trainer::testing {
namespace {

TEST_CASE("conversations have Transformers' losses, record by record and in every layout") {
  for (const char* family : {"gpt2", "llama3"}) {
    const Workspace space;
    const ChatModel model(space, family);
    model.check_curves(
        space.train("alone", model.chats + Words{"optim.lr=0", "train.global_batch_size=1",
                                                 "train.steps=40"}),
        "alone");
    model.check_curves(space.train("one", model.chats), "chats");
    int number = 0;
    for (const Words& layout : packed_layouts()) {
      INFO(fmt::format("{} {}", family, fmt::join(layout, " ")));
      model.check_curves(space.train(std::to_string(++number), model.chats + layout), "chats");
    }
  }
}

TEST_CASE("the documents of a stream attend only to themselves, unless told otherwise") {
  const Workspace space;
  const ChatModel model(space, "gpt2");
  const Run masked = space.train("masked", model.texts);
  model.check_curves(masked, "texts");
  model.check_curves(space.train("ranks", model.texts + Words{"launcher.nproc=3"}), "texts");
  const Run plain = space.train("plain", model.texts + Words{"data.document_mask=false"});
  CHECK(plain.metric("target_tokens") == std::vector<double>(10, 96));
  CHECK(masked.metric("tokens") == plain.metric("tokens"));
  CHECK(worst_difference(plain.metric("loss"), masked.metric("loss")) > 1e-3);

  space.train("none", model.texts + Words{"mode=prepare", "prepare.output=texts.h5"});
  CHECK(space.train("prepared", model.texts + Words{"data.path=texts.h5"}).metric("loss") ==
        masked.metric("loss"));
}

TEST_CASE("dropout does not depend on the packing or the layout, and a resume is exact") {
  const Workspace space;
  const ChatModel model(space, "gpt2");
  for (const Words& data : {model.chats, model.texts}) {
    const Workspace runs;
    const auto train = [&](const std::string& name, const Words& more) {
      return space.train(runs / name, data + model.dropout + Words{"train.steps=4"} + more);
    };
    const Run together = train("together", {"train.micro_batch_size=4"});
    const Run undropped = train("undropped", {"model.attn_pdrop=0"});
    CHECK(worst_difference(together.metric("loss"), undropped.metric("loss")) > 1e-4);
    const Run apart = train("apart", {"train.micro_batch_size=1", "train.recompute=full"});
    const Run split = train("split", packed_layouts()[1]);
    CHECK(worst_difference(apart.metric("loss"), together.metric("loss")) < 2e-6);
    CHECK(worst_difference(split.metric("loss"), together.metric("loss")) < 2e-6);
    CHECK(worst_difference(train("context", packed_layouts()[3]).metric("loss"),
                           together.metric("loss")) < 2e-6);
    train("resumed", {"train.micro_batch_size=4", "train.stop_at_step=2"});
    CHECK(train("resumed", {"train.micro_batch_size=4"}).tensors(4) == together.tensors(4));
  }
}

TEST_CASE("the plan is that of a full micro-batch, and no run exceeds it") {
  const Workspace space;
  const ChatModel model(space, "llama3");
  const Words validated{"data.val_fraction=0.2"};
  for (const Words& job :
       {model.chats + validated, model.texts + Words{"train.recompute=selective"},
        model.chats + precision("fp8") + Words{"launcher.nproc=2", "train.micro_batch_size=1"},
        model.chats + precision("fp8") + Words{"fp8.recipe=rowwise", "train.global_batch_size=8"},
        model.chats + packed_layouts()[1] + Words{"lora.rank=2", "lora.dropout=0.1"},
        model.chats + packed_layouts()[2] +
            Words{"train.global_batch_size=12", "train.micro_batch_size=2"},
        model.pairs + validated, model.pairs + packed_layouts()[3]}) {
    INFO(fmt::format("{}", fmt::join(job, " ")));
    check_within_plan(space, job + Words{"train.steps=3"});
  }
}

TEST_CASE("label smoothing and the z-loss are PyTorch's, with the vocabulary split too") {
  const Workspace space;
  const ChatModel model(space, "llama3");
  const Words job = model.chats + Words{"train.label_smoothing=0.1", "train.z_loss=0.01"};
  model.check_curves(space.train("one", job), "smoothed");
  model.check_curves(space.train("two", job + packed_layouts()[1]), "smoothed");
}

}  // namespace
}  // namespace trainer::testing
