// A language model with a feed-forward network on each side of its attention.

#include <trainer.h>

namespace {

using namespace trainer;

struct Config {
  int64_t width = 256;
  int64_t layers = 4;
  int64_t heads = 4;
  int64_t positions = 256;
};

const InitRule kInit = InitRule::normal(0.02);

nn::Norm::Spec norm(const std::string& name, int64_t width) {
  return {.name = name, .kind = ops::NormKind::Rms, .width = width, .eps = 1e-5};
}

nn::Linear::Spec linear(const std::string& name, int64_t in, int64_t out) {
  return {.name = name, .in_features = in, .out_features = out, .init = kInit};
}

/// The constructor describes weights, and `forward` uses them. The backward pass follows from it.
class FeedForward final : public nn::Unit {
 public:
  FeedForward(const std::string& name, int64_t width)
      : norm_(add<nn::Norm>(norm(name + ".norm", width))),
        up_(add<nn::Linear>(linear(name + ".up", width, 2 * width))),
        down_(add<nn::Linear>(linear(name + ".down", 2 * width, width))) {}

  Variable forward(ops::Context& context, const nn::Batch& /*batch*/, const Variable& x) override {
    const Variable wide = up_(context, norm_(context, x));
    const Variable hidden = ops::activation(context, wide, ops::ActivationKind::GeluTanh);
    return ops::add(context, x, down_(context, hidden), {});
  }

 private:
  nn::Norm& norm_;
  nn::Linear& up_;
  nn::Linear& down_;
};

class Model final : public nn::Model {
 public:
  Model(const Config& config, int64_t vocab_size) {
    const int64_t width = config.width;
    add_unit<nn::TokenStem>(nn::TokenStem::Spec{
        .tokens = {"tokens.weight", {vocab_size, width}, kInit},
        .positions = nn::NamedTensor{"positions.weight", {config.positions, width}, kInit}});
    for (int64_t layer = 0; layer < config.layers; ++layer) {
      const std::string name = "layers." + std::to_string(layer);
      add_unit<FeedForward>(name + ".before", width);
      add_unit<nn::DecoderBlock>(
          nn::DecoderBlock::Spec{.attention_norm = norm(name + ".attention.norm", width),
                                 .qkv = linear(name + ".attention.qkv", width, 3 * width),
                                 .heads = {config.heads, config.heads, width / config.heads},
                                 .attention_out = linear(name + ".attention.out", width, width),
                                 .mlp_norm = norm(name + ".after.norm", width),
                                 .up = linear(name + ".after.up", width, 2 * width),
                                 .activation = ops::ActivationKind::GeluTanh,
                                 .down = linear(name + ".after.down", 2 * width, width)});
    }
    add_unit<nn::LanguageHead>(norm("norm", width), linear("lm_head", width, vocab_size));
  }
};

class Sandwich final : public recipes::TextRecipe {
 public:
  void declare(config::Section model) override {
    declare_vocabulary(model);
    model.add("width", config_.width, "Width of the residual stream").at_least(1).at_most(65536);
    model.add("layers", config_.layers, "Sandwiches").at_least(1).at_most(1024);
    model.add("heads", config_.heads, "Attention heads").at_least(1);
    model.add("positions", config_.positions, "The longest sequence").at_least(1).at_most(65536);
  }

  std::unique_ptr<nn::Model> build() const override {
    if (config_.width % config_.heads != 0) {
      reject("model.heads: {} heads do not divide model.width ({}); change either", config_.heads,
             config_.width);
    }
    return std::make_unique<Model>(config_, vocab_size());
  }

 private:
  ContextLimit context_limit() const override { return {"positions", config_.positions}; }

  Config config_;
};

}  // namespace

int main(int argc, char** argv) {
  auto all = trainer::recipes::shipped();
  all.push_back({"sandwich", [] { return std::make_unique<Sandwich>(); }});
  return trainer::cli::run(argc, argv, all, "configs");
}
