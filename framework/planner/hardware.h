#pragma once

// The figures of the device that a job is planned for.

#include "framework/engine/settings.h"
#include "kernels/api/backend.h"
#include "kernels/meta/speeds.h"

namespace trainer::planner {

struct Hardware {
  /// Only its name, its kind, its peaks and its FP8 support are set.
  kernels::DeviceInfo device;
  int64_t memory_bytes = 0;
  int64_t host_bytes = 0;  ///< Of a node.
  kernels::meta::Speeds speeds;

  bool is_gpu() const { return device.is_gpu(); }
};

/// The built-in figures for a device of this name. Any other GPU is taken for an H100. They depend
/// on no measurement, so what is chosen by them is chosen alike in every run and in its plan.
Hardware reference_hardware(const kernels::DeviceInfo& device);

/// What the `plan` keys describe. Without plan.gpu, it is the reference for `device`.
Hardware planned_hardware(const engine::PlanOptions& options, const kernels::DeviceInfo& device);

/// In a plan with plan.gpu, `device` becomes that kind. Rejects settings that it cannot run.
engine::Settings with_planned_device(engine::Settings settings);

}  // namespace trainer::planner
