#pragma once

#include "framework/engine/resolve.h"
#include "framework/memory/placement.h"
#include "framework/planner/hardware.h"
#include "framework/telemetry/phases.h"
#include "kernels/meta/backend.h"

namespace trainer::planner {

/// The job that is to be simulated.
struct Subject {
  const engine::Runtime& runtime;
  const engine::Origin& origin;
  const engine::Resolved& spec;
  kernels::AttentionChoice attention;
  Hardware hardware = reference_hardware(runtime.device.info());
};

/// A rough simulation runs only enough micro-batches to fill the pipeline, and places no blocks.
/// Its reserved memory is the peak, which an exact one's is never below.
enum class Depth : uint8_t { Rough, Exact };

/// What one rank would do.
struct Simulation {
  parallel::Layout layout;
  std::vector<telemetry::Phase> phases;  ///< The last is "train".
  int64_t parameters = 0;                ///< That it owns.
  std::vector<Shape> slices;  ///< Of the parameters whose rows it divides with the other shards.
  std::vector<Shape> expert_slices;  ///< The same, of expert-parallel parameters.
  // Of one step, with all of its micro-batches.
  kernels::Flops flops;
  kernels::meta::Tally step;
  /// The tensors of a checkpoint that it has a part of, with their whole sizes in bytes.
  std::map<std::string, int64_t> saved_tensors;
  Placement placement;

  /// The device memory that it needs.
  int64_t reserved_bytes() const { return placement.reserved_bytes; }
  /// The phase with the highest device peak.
  const telemetry::Phase& peak_phase() const;
};

/// Builds the job's model again, under `settings` and as the rank of `layout`, on a meta device of
/// its own, and takes it through a load, a step, a validation and a save. It reads no data and no
/// weights, and does not communicate.
Simulation simulate(const Subject& job, const engine::Settings& settings,
                    const parallel::Layout& layout, Depth depth = Depth::Exact);

/// Simulates the rank of a pipeline stage that needs the most memory.
Simulation simulate_stage(const Subject& job, const engine::Settings& settings,
                          const parallel::Layout& layout, int stage, Depth depth);

/// Shows `visit` the kernels that a training step of `job` would launch on this rank. Their
/// pointers lead nowhere.
void list_kernels(const Subject& job, engine::Settings settings,
                  const std::function<void(const kernels::Kernel&)>& visit);

}  // namespace trainer::planner
