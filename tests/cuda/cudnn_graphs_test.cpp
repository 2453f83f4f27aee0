// The real cuDNN, without a GPU: it compiles our graphs, in no more workspace than is planned.

#include <fmt/core.h>

#include "kernels/cuda/cudnn_attention.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

using namespace kernels;
using namespace kernels::cuda;

struct Gpu {
  int capability, multiprocessors, shared_kib;

  int64_t workspace_of(const CudnnCall& call) const {
    return cudnn_workspace_on(
        fmt::format(R"({{"deviceVer": {}0, "multiProcessorCount": {}, "warpSize": 32,
          "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": {},
          "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "regsPerBlock": 65536,
          "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
          "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
          "totalGlobalMem": 85000000000, "l2CacheSize": 52428800, "smClockRateKHz": 1980000,
          "memClockRateKHz": 2619000, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1,
          "deviceName": "GPU", "cudaDeviceId": 0, "driverVer": 13000}})",
                    capability, multiprocessors, shared_kib << 10),
        capability, call);
  }
};

constexpr Gpu kA100{80, 108, 163}, kL40s{89, 142, 99}, kH100{90, 132, 227}, kB200{100, 148, 227},
    kRtx5090{120, 170, 99};

struct Size {
  int64_t batch, seq_len, heads, kv_heads, head_dim, window = 0;
};

/// Qwen2.5-1.5B's first, and then GPT-2's, Llama 3 8B's and others.
std::vector<Size> sizes() {
  if (!long_run()) return {{16, 1024, 12, 2, 128}};
  return {{16, 1024, 12, 2, 128},    {32, 1024, 12, 12, 64}, {4, 8192, 32, 8, 128},
          {3, 1000, 14, 2, 64, 300}, {2, 777, 2, 2, 96},     {1, 262144, 4, 1, 128}};
}

/// With q, k and v side by side, as ops::attention has them. Nothing reads their memory.
CudnnCall backward_of(const Size& size, bool deterministic) {
  static float unread = 0;
  const auto part = [&](int64_t heads, int64_t of_heads) {
    return Matrix{&unread, DType::BF16, size.batch * size.seq_len, heads * size.head_dim,
                  of_heads * size.head_dim};
  };
  const int64_t all = size.heads + 2 * size.kv_heads;
  const Matrix q = part(size.heads, all), k = part(size.kv_heads, all);
  const Matrix out = part(size.heads, size.heads);
  const Attention forward{size.batch,
                          size.seq_len,
                          size.heads,
                          size.kv_heads,
                          size.head_dim,
                          0.1F,
                          q,
                          k,
                          k,
                          out,
                          &unread,
                          {},
                          true,
                          size.window,
                          0,
                          {true, deterministic, true}};
  return {{forward, out, q, k, k}};
}

void check_unpacked(const Gpu& gpu, const Size& size) {
  INFO("sm_", gpu.capability, ": ", size.batch, " x ", size.seq_len, ", heads of ", size.head_dim);
  CHECK(gpu.workspace_of({{backward_of(size, true).forward}}) <= kCudnnBaseBytes);
  for (const bool deterministic : {true, false}) {
    const auto slice = CudnnSlice::of(backward_of(size, deterministic).forward);
    if (!slice) continue;
    Size part = size;
    part.batch = slice->batch;
    part.kv_heads = slice->kv_heads;
    part.heads = size.heads / size.kv_heads * slice->kv_heads;
    CHECK(gpu.workspace_of(backward_of(part, deterministic)) <= slice->workspace_bytes);
  }
}

void check_packed(const Gpu& gpu, const Size& size) {
  INFO("sm_", gpu.capability, ": ", size.batch, " x ", size.seq_len, ", heads of ", size.head_dim);
  const int32_t unread = 0;
  CudnnCall call = backward_of(size, false);
  call.forward.cu_seqlens = &unread;
  call.forward.limits = {round_up(call.forward.q.rows, 128), size.seq_len};
  const CudnnPacking packing(call.forward);
  if (packing.key_gradient_bytes > 0) call.grad_k.stride = call.grad_v.stride = call.grad_k.cols;
  CHECK(gpu.workspace_of({{call.forward}}) <= kCudnnBaseBytes);
  CHECK(gpu.workspace_of(call) <= kCudnnBaseBytes + packing.backward_bytes);
}

TEST_CASE("cuDNN has kernels for samples of one length, within the planned workspace") {
  for (const Gpu& gpu : {kA100, kL40s, kH100, kB200, kRtx5090}) {
    for (const Size& size : sizes()) check_unpacked(gpu, size);
  }
  check_unpacked(kH100, {2, 4096, 8, 4, 256, 1024});
}

TEST_CASE("cuDNN has kernels for packed sequences, within the planned workspace") {
  for (const Gpu& gpu : {kH100, kB200}) {
    for (const Size& size : sizes()) check_packed(gpu, size);
  }
  check_packed(kH100, {2, 4096, 8, 4, 256, 1024});
}

}  // namespace
}  // namespace trainer::testing
