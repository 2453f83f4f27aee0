#pragma once

#include "framework/config/schema.h"

namespace trainer::optim {

enum class Schedule : uint8_t { Cosine, Linear, Wsd, Constant };

enum class Precision : uint8_t { Fp32, Bf16 };

enum class Algorithm : uint8_t { AdamW, Muon };

/// An entry of optim.groups.
struct Group {
  std::string match;
  double lr_scale = 1;
  std::optional<double> weight_decay;

  void declare(config::Section section);
};

/// What the options come to for one named tensor.
struct Rates {
  double lr_scale, weight_decay;

  bool operator==(const Rates&) const = default;
};

struct Options {
  Algorithm name = Algorithm::AdamW;
  double lr = 3e-4;
  std::array<double, 2> betas{0.9, 0.95};
  double eps = 1e-8;
  double weight_decay = 0.1;
  std::vector<Group> groups;
  Schedule schedule = Schedule::Cosine;
  int64_t warmup_steps = 0;
  double warmup_fraction = 0;
  double min_lr = 0;
  double decay_fraction = 0.2;
  Precision precision = Precision::Fp32;
  Precision grad_precision = Precision::Fp32;

  void declare(config::Section section);
  Rates rates_of(const std::string& tensor, size_t dimensions) const;
  /// In a run of `total_steps`.
  int64_t steps_of_warmup(int64_t total_steps) const;
  /// The learning rate of `step`, counted from 1, in a run of `total_steps`.
  double lr_at(int64_t step, int64_t total_steps) const;
};

}  // namespace trainer::optim
