#pragma once

// Streams do nothing until the host waits, and then only until it need wait no longer. The oldest
// stream that can run goes first, or in reverse order the newest. A missing wait between two
// streams therefore gives a wrong result in one of the two orders.

#include <functional>

#include <cuda_runtime_api.h>

namespace trainer::emulator {

/// Returns false if it cannot finish yet: its stream then stalls, and tries it again later.
using Task = std::function<bool()>;

void enqueue_task(cudaStream_t stream, Task task);
/// For work that always finishes.
void enqueue(cudaStream_t stream, std::function<void()> work);
/// Waits for every stream, as freeing memory does.
void synchronize_device();

/// Notes that a real runtime would now have a context on the current device.
void touch_device();
int current_device();

}  // namespace trainer::emulator
