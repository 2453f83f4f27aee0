#pragma once

#include "framework/config/schema.h"

namespace trainer::engine {

struct PlanOptions {
  std::optional<int64_t> world_size;
  std::optional<std::string> gpu;
  std::optional<int64_t> node_size;
  std::optional<std::string> host_memory;
  bool search = false;

  void declare(config::Section section) {
    section.add("world_size", world_size, "The ranks to plan for; auto is launcher.nproc")
        .automatic()
        .at_least(1)
        .at_most(1 << 20)
        .transient();
    section
        .add("gpu", gpu,
             "The device to plan for, with its memory and its speeds: h100, h200, a100, l40s, "
             "b200, or a YAML file of the same figures")
        .transient();
    section.add("node_size", node_size, "The GPUs in one node; auto is plan.gpu's, which is 8")
        .automatic()
        .at_least(1)
        .at_most(1 << 20)
        .transient();
    section
        .add("host_memory", host_memory,
             "The host memory of one node, such as 512GiB; auto is plan.gpu's")
        .automatic()
        .transient();
    section
        .add("search", search,
             "Try layouts, micro-batches, recomputation and offloading, and print the fastest that "
             "fit; the last line is the best one's overrides")
        .transient();
  }
};

}  // namespace trainer::engine
