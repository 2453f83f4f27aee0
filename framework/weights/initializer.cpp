#include "framework/weights/initializer.h"

#include <algorithm>
#include <array>

#include "framework/weights/boxes.h"
#include "framework/weights/convert.h"
#include "framework/weights/listed_source.h"
#include "kernels/api/random.h"
#include "kernels/api/small_float.h"

// Every operation here is one that IEEE 754 rounds exactly, so any vector width gives the same
// bits. Changing one changes every seed's weights.

namespace trainer::weights {
namespace {

constexpr int kPerDraw = 4;  // Element i is normal i % 4 of Philox's draw i / 4.
constexpr int kTile = 4096;  // Elements that a thread takes at a time.

/// For a positive, normal `value`.
inline float logarithm(float value) {
  constexpr uint32_t kRootHalf = 0x3F3504F3U;
  const int32_t exponent = static_cast<int32_t>(bits_of(value) - kRootHalf) >> 23;
  const float near_one = float_from_bits(bits_of(value) - (static_cast<uint32_t>(exponent) << 23));
  const float s = (near_one - 1.0F) / (near_one + 1.0F);
  const float t = s * s;
  const float atanh = s * (1.0F + t * (1.0F / 3 + t * (1.0F / 5 + t * (1.0F / 7 + t / 9))));
  return static_cast<float>(exponent) * 0.693147181F + 2.0F * atanh;
}

/// Box and Muller's transform. The angle lies within 45 degrees of an axis, where short series are
/// exact to a float, and its two lowest bits choose the axis.
inline void two_normals(uint32_t radius_bits, uint32_t angle_bits, float* out) {
  const auto steps = static_cast<float>(static_cast<int32_t>(radius_bits >> 1));
  const float radius = __builtin_sqrtf(-2.0F * logarithm((steps + 0.5F) * 0x1p-31F));
  const float a = (static_cast<float>(static_cast<int32_t>(angle_bits) >> 9) + 0.5F) *
                  (0.785398163F * 0x1p-22F);
  const float t = a * a;
  const float sine =
      a * (1.0F - t * (1.0F / 6 - t * (1.0F / 120 - t * (1.0F / 5040 - t * (1.0F / 362880)))));
  const float cosine = 1.0F - t * (0.5F - t * (1.0F / 24 - t * (1.0F / 720 - t * (1.0F / 40320))));
  const float along = float_from_bits(bits_of(radius * cosine) ^ (angle_bits << 31));
  const float across = radius * sine;
  const bool swapped = (angle_bits & 2U) != 0;
  out[0] = swapped ? across : along;
  out[1] = swapped ? along : across;
}

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
void draw(uint64_t key, uint64_t first_draw, int draws, InitRule rule, float* out) {
  for (int i = 0; i < draws; ++i) {
    const uint64_t counter = first_draw + i;
    const Random128 bits =
        philox(key, {static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32), 0, 0});
    two_normals(bits.x, bits.y, out + kPerDraw * i);
    two_normals(bits.z, bits.w, out + kPerDraw * i + 2);
  }
  for (int i = 0; i < kPerDraw * draws; ++i) out[i] = rule.mean + rule.deviation * out[i];
}

class Initializer final : public ListedSource<FreshTensor> {
 public:
  Initializer(uint64_t seed, std::vector<FreshTensor> tensors, int threads)
      : seed_(seed), threads_(std::max(threads, 1)) {
    for (FreshTensor& tensor : tensors) {
      FreshTensor& entry = entries_[tensor.name];
      entry = std::move(tensor);
    }
  }

  std::string description() const override { return "the seeded initializer"; }
  int64_t bytes_read() const override { return 0; }

  void read(const std::string& name, const Box& box, DType dtype,
            std::span<std::byte> out) override {
    const FreshTensor& tensor = entry_of(name);
    check_read(name, tensor.shape, box, dtype, out);
    const Converter store = converter(dtype, DType::F32);
    if (!store) reject("{} cannot be initialized as {}", name, name_of(dtype));
    const uint64_t key = random_key(seed_, name);
    const Box whole = Box::full(tensor.shape);

#pragma omp parallel num_threads(threads_) if (box.count() > kTile)
    {
      std::array<float, kTile + 2 * kPerDraw> values;
      values.fill(tensor.rule.mean);
      // Every thread walks all the tiles, and the first to reach one draws it.
      for_each_chunk(box, kTile, [&](const Box& tile, int64_t first) {
#pragma omp single nowait
        for_each_run(whole, tile, [&](int64_t index, int64_t in_tile, int64_t count) {
          const int64_t skipped = index % kPerDraw;
          if (tensor.rule.deviation != 0) {
            draw(key, index / kPerDraw, static_cast<int>(ceil_div(skipped + count, kPerDraw)),
                 tensor.rule, values.data());
          }
          store(&out[(first + in_tile) * size_of(dtype)],
                reinterpret_cast<const std::byte*>(&values[skipped]), count);
        });
      });
    }
  }

 private:
  uint64_t seed_;
  int threads_;
};

}  // namespace

std::unique_ptr<Source> make_initializer(uint64_t seed, std::vector<FreshTensor> tensors,
                                         int threads) {
  return std::make_unique<Initializer>(seed, std::move(tensors), threads);
}

}  // namespace trainer::weights
