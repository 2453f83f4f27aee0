#include "framework/parallel/options.h"

#include <algorithm>

namespace trainer::parallel {

void Options::declare(config::Section section) {
  section
      .add("tensor", tensor,
           "Tensor parallelism: the ranks that divide each layer; it must divide the key and value "
           "heads")
      .at_least(1)
      .at_most(1024);
  section
      .add("pipeline", pipeline,
           "Pipeline parallelism: the stages that divide the layers; the remaining ranks are "
           "data-parallel")
      .at_least(1)
      .at_most(1024);
  section
      .add("context", context,
           "Context parallelism (Ulysses): the ranks that divide the tokens of each micro-batch, "
           "for long sequences")
      .at_least(1)
      .at_most(1024);
  section
      .add("expert", expert,
           "Expert parallelism: the data-parallel ranks that divide the experts of each layer; it "
           "must divide their number")
      .at_least(1)
      .at_most(1024);
  section.add(
      "sequence", sequence,
      "Sequence parallelism: tensor-parallel ranks also divide the norms and the residual stream");
  section.add("stage_layers", stage_layers,
              "The layers of each stage or, with interleave, of each chunk in the model's order; "
              "by default, as equal as can be");
  section
      .add("interleave", interleave,
           "Interleaved 1F1B: the chunks of layers (virtual stages) that each pipeline stage has, "
           "which divide the pipeline bubble")
      .at_least(1)
      .at_most(1024);
}

Layout Options::layout(const FsdpOptions& fsdp, int rank, int ranks, int ranks_per_node) const {
  Layout layout{rank,
                ranks,
                1,
                static_cast<int>(tensor),
                static_cast<int>(pipeline),
                static_cast<int>(context),
                static_cast<int>(expert)};
  layout.shards = fsdp.shards(layout.fsdp_ranks(), std::max(1, ranks_per_node / layout.tensor));
  return layout;
}

}  // namespace trainer::parallel
