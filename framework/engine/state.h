#pragma once

// What a checkpoint holds, and under which names. Every later release reads these.

#include "framework/engine/build.h"

namespace trainer::engine {

inline const std::string kWeightPrefix = "model/";
inline const std::string kReference = "objective_reference";
inline const std::string kUnloggedMetrics = "unlogged_metrics";
/// The version of the rules by which data is read. Checkpoints of release 0.1 have none.
constexpr int64_t kDataRules = 2;

/// What a checkpoint says of the run that wrote it.
struct Provenance {
  config::Node config;
  std::string arguments;
  std::string data_fingerprint;
  std::string preprocessor;
  std::string pretrained_config;  ///< Empty if it has none.
};

std::vector<Piece> weight_pieces(nn::Model& model, Device& device, const std::string& prefix);
/// The weights, the optimizer state and the transforms' state.
std::vector<Piece> state_pieces(const Runtime& runtime, const ShardedModel& model);

/// What all checkpoints of a job say alike. `lineage` is the load's.
Scalars describe_run(const Runtime& runtime, const Resolved& spec, const Lineage& lineage);
State collect_state(const Runtime& runtime, const ShardedModel& model, Scalars run,
                    const Cursor& cursor);

Provenance provenance_of(const checkpoint::Reader& checkpoint);
int64_t samples_of(const checkpoint::Reader& checkpoint);

}  // namespace trainer::engine
