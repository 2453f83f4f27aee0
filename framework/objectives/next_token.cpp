#include "framework/objectives/objectives.h"
#include "framework/ops/cross_entropy.h"

namespace trainer::objectives {
namespace {

constexpr const char* kZLoss = "z_loss";

class NextToken final : public ops::Objective {
 public:
  explicit NextToken(const Options& options) : options_(options) {}

  std::vector<std::string> terms() const override {
    return options_.z_loss > 0 ? std::vector<std::string>{kZLoss} : std::vector<std::string>();
  }

  void add_loss(ops::Context& context, const Variable& hidden, const ops::Projection& head,
                const Tensor& targets) override {
    ops::CrossEntropyOptions loss;
    // Validation stays comparable between runs, and its perplexity keeps its meaning.
    if (context.training())
      loss.kernel.label_smoothing = static_cast<float>(options_.label_smoothing);
    loss.kernel.z_loss = static_cast<float>(options_.z_loss);
    if (options_.z_loss > 0) loss.kernel.z_loss_sum = context.sum_of(kZLoss);
    ops::linear_cross_entropy(context, hidden, head, targets, loss);
  }

 private:
  Options options_;
};

}  // namespace

std::unique_ptr<ops::Objective> make_next_token(const Options& options) {
  return std::make_unique<NextToken>(options);
}

}  // namespace trainer::objectives
