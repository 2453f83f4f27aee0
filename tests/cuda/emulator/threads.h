#pragma once

// CUDA threads, a fiber each. Blocks run one after another. A warp runs as far as it can before the
// next one starts, and so does a lane, so a missing barrier gives a wrong result.

#include <functional>

#include <cuda_runtime_api.h>

inline uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace trainer::emulator {

constexpr int kLanes = 32;

/// Queues `body` for every thread, or refuses as the runtime would.
cudaError_t enqueue_grid(const void* kernel, unsigned blocks, unsigned threads_per_block,
                         size_t shared_bytes, cudaStream_t stream, std::function<void()> body);

// The rest is for the running thread.

/// The block's shared memory, of which `bytes` will be used.
void* shared_memory(size_t bytes);
bool is_shared(const void* first, size_t bytes);

void meet_block();

/// Works on the records of all lanes at once.
using Exchange = void (*)(void* const* records);
/// Waits for the whole warp to arrive with the same `exchange`, which then runs once.
void meet_warp(Exchange exchange, void* record);

/// A copy of up to 16 bytes, or of zeros if `from` is null. Until it is finished, `to` holds NaN.
void defer_copy(void* to, const void* from, size_t bytes);
/// Ends a group of copies.
void close_deferred_copies();
/// Finishes all but the newest `pending` groups.
void finish_deferred_copies(int pending);
/// Whether copies have finished since the thread's last proxy fence.
bool& has_unpublished_copies();

}  // namespace trainer::emulator
