// The CPU backend's fp32 products against oneDNN's sgemm (Debian's libdnnl-dev), in turn,
// and the cores' FMA peak.
// Usage: cmake --build build --target bench_matmul && OMP_NUM_THREADS=2 build/tools/bench_matmul

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>

#include <dlfcn.h>
#include <fmt/core.h>

#include "framework/tensor/device.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/team.h"

namespace trainer {
namespace {

using Sgemm = int(char, char, int64_t, int64_t, int64_t, float, const float*, int64_t, const float*,
                  int64_t, float, float*, int64_t);

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Independent multiply-adds that never leave the registers. Returns how many FLOPs they were.
double multiply_in_registers() {
  constexpr int kChains = 12;
  constexpr int kRounds = 20'000'000;
  double flops = 0;
  kernels::cpu::vectorized(kernels::cpu::best_instruction_set(), [&]<class S>(S) {
    volatile float opaque = 0.5F;
    typename S::Vector sums[kChains] = {};
    const auto half = sums[0] + opaque;
    for (auto& sum : sums) sum += opaque;
    for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
      for (auto& sum : sums) sum = sum * half + half;
    }
    for (const auto& sum : sums) {
      for (int lane = 0; lane < S::kLanes; ++lane) opaque = sum[lane];
    }
    flops = 2.0 * S::kLanes * kChains * kRounds;
  });
  return flops;
}

/// In GFLOP/s, at the best of several runs.
double fma_peak(int threads) {
  double best = 0;
  for (int run = 0; run < 20; ++run) {
    double flops = 0;
    const double seconds = seconds_of([&] {
#pragma omp parallel num_threads(threads) reduction(+ : flops)
      flops += multiply_in_registers();
    });
    best = std::max(best, 1e-9 * flops / seconds);
  }
  return best;
}

/// Prints a row for the three products of one linear layer, each at its best of several runs.
void compare(Device& device, Sgemm* sgemm, int64_t tokens, int64_t in, int64_t out) {
  const auto filled = [&](int64_t rows, int64_t cols) {
    Tensor tensor = device.empty(DType::F32, {rows, cols});
    for (int64_t i = 0; i < rows * cols; ++i)
      tensor.data<float>()[i] = static_cast<float>(i % 97) / 97;
    return tensor;
  };
  const Tensor x = filled(tokens, in);
  const Tensor w = filled(out, in);
  const Tensor y = filled(tokens, out);
  const Tensor result = filled(std::max(tokens, out), in);
  const auto into = [&](int64_t rows, int64_t cols) {
    return result.view(0, {rows, cols}).matrix();
  };
  const std::array<kernels::Matmul, 3> products{
      {{x.matrix(), w.matrix(), y.matrix(), false, true},
       {y.matrix(), w.matrix(), into(tokens, in), false, false},
       {y.matrix(), x.matrix(), into(out, in), true, false}}};
  const double flops = 2.0 * static_cast<double>(tokens * in * out);
  // Each side's idle threads spin for a while, so the runs of one side are not mixed with the
  // other's.
  const auto best_of = [&](const auto& work) {
    double best = INFINITY;
    for (int run = 0; run < std::clamp(5e10 / flops, 4.0, 200.0); ++run)
      best = std::min(best, seconds_of(work));
    return best;
  };
  double ours = 0;
  double theirs = 0;
  for (const kernels::Matmul& call : products) {
    ours += best_of([&] { device.launch(call); });
    theirs += best_of([&] {
      const int status =
          sgemm(call.transpose_a ? 'T' : 'N', call.transpose_b ? 'T' : 'N', call.out.rows,
                call.out.cols, call.inner(), 1, call.a.row<float>(0), call.a.stride,
                call.b.row<float>(0), call.b.stride, 0, call.out.row<float>(0), call.out.stride);
      if (status != 0) throw std::runtime_error("dnnl_sgemm failed");
    });
  }
  fmt::print("| {} x {} x {} | {:.0f} | {:.0f} | {:.2f} |\n", tokens, in, out, 3e-9 * flops / ours,
             3e-9 * flops / theirs, theirs / ours);
}

}  // namespace
}  // namespace trainer

int main() {
  const std::unique_ptr<void, int (*)(void*)> library(
      dlopen("libdnnl.so", RTLD_NOW | RTLD_NODELETE), dlclose);
  auto* sgemm =
      reinterpret_cast<trainer::Sgemm*>(library ? dlsym(library.get(), "dnnl_sgemm") : nullptr);
  const char* threads = std::getenv("OMP_NUM_THREADS");
  if (!sgemm || !threads || std::atoi(threads) < 1) {
    fmt::print(stderr,
               "This needs libdnnl.so (apt install libdnnl-dev), and OMP_NUM_THREADS set.\n");
    return 2;
  }
  fmt::print("FMA peak: {:.0f} GFLOP/s\n\n", trainer::fma_peak(std::atoi(threads)));
  trainer::Device device(trainer::kernels::cpu::make_backend(std::atoi(threads)));
  fmt::print("| Tokens x in x out | GFLOP/s | oneDNN | Ratio |\n| --- | --- | --- | --- |\n");
  constexpr int64_t kLayers[][3] = {
      {768, 128, 512}, {2048, 384, 2048}, {1024, 768, 3072}, {512, 768, 50257}};
  for (const auto& [tokens, in, out] : kLayers) trainer::compare(device, sgemm, tokens, in, out);
}
