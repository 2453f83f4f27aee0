#pragma once

#include <array>
#include <memory>

#include <cuda_runtime_api.h>

#include "kernels/api/backend.h"

namespace trainer::kernels::cuda {

/// By Stream.
using Streams = std::array<std::shared_ptr<CUstream_st>, 3>;

/// One GPU's links to the others.
class Network {
 public:
  virtual ~Network() = default;

  /// The ranks of `host_group` as a group of GPUs. They all call this together.
  virtual std::unique_ptr<Collective> connect(Collective& host_group, Stream stream) = 0;
  /// Holds the calling thread until `event` has passed. Throws if a collective fails first, for
  /// then it never will.
  virtual void wait_for(cudaEvent_t event) = 0;
  /// As in Backend.
  virtual CommunicationProbe* probe() = 0;
};

/// Its groups keep the streams alive.
std::shared_ptr<Network> make_network(int device_index, const Streams& streams);

}  // namespace trainer::kernels::cuda
