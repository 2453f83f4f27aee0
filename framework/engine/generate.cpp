#include "framework/engine/modes.h"
#include "framework/engine/step.h"
#include "framework/parallel/schedule.h"

namespace trainer::engine {
namespace {

/// The last rank's output, on every rank: only the last stage has one, and machines may round
/// apart.
std::vector<float> share_output(Job& job, const Tensor& output) {
  std::vector<float> values(output ? output.count() : 0);
  if (output) {
    const Tensor wide = job.device.empty(DType::F32, output.shape());
    job.device.launch(kernels::Convert{output.matrix(), wide.matrix()});
    job.device.read(values.data(), wide);
  } else {
    job.device.synchronize();
  }
  const int last = job.world.size() - 1;
  size_t count = values.size();
  job.world.broadcast(std::as_writable_bytes(std::span(&count, 1)), last);
  values.resize(count);
  job.world.broadcast(std::as_writable_bytes(std::span(values)), last);
  return values;
}

}  // namespace

void generate(Job& job) {
  ops::Context context = begin_passes(job, 1);
  int64_t room = job.data.train->seq_len();
  const auto predict = [&](const nn::Batch& batch, int64_t seq_len) {
    if (seq_len > room) {
      room = 2 * seq_len;
      job.model->walk([&](nn::Module& module) { module.make_buffers(job.device, room); });
    }
    context.seq_len = seq_len;
    return share_output(job, parallel::infer(*job.fsdp, context, batch).value);
  };
  job.recipe->generate({job.settings.generate, context.seed, job.device,
                        !job.pretrained_config.empty(), predict,
                        [&](std::string_view text) { job.console.result(text); }});
  job.fsdp->release_weights();
}

}  // namespace trainer::engine
