#include "framework/weights/merged.h"

#include <functional>

#include "framework/weights/convert.h"
#include "framework/weights/derived_source.h"

namespace trainer::weights {
namespace {

constexpr int64_t kChunkElements = 1 << 20;

void check_shapes(const DerivedSource& source, const Correction& correction) {
  const Shape& down = source.entry_of(correction.down).shape;
  const Shape& up = source.entry_of(correction.up).shape;
  if (down.size() == 2 && up.size() == 2 && down[0] == up[1] &&
      source.entry_of(correction.weight).shape ==
          (correction.input_major ? Shape{down[1], up[0]} : Shape{up[0], down[1]}))
    return;
  reject("{}: the shapes of {} and {} do not fit {}", source.description(), correction.down,
         correction.up, correction.weight);
}

/// [rank, count]: a factor's part for these features of the weight's input or output.
std::vector<float> factor(Source& source, const Correction& correction, bool of_input,
                          int64_t first, int64_t count) {
  const int64_t rank = source.shape_of(correction.down).value()[0];
  if (of_input) return read_floats(source, correction.down, {{0, first}, {rank, count}});
  return transposed(read_floats(source, correction.up, {{first, 0}, {count, rank}}), count, rank);
}

std::vector<float> corrected(Source& source, const Correction& correction, float scale,
                             const Box& box) {
  const int64_t rows = box.extent[0];
  const int64_t cols = box.extent[1];
  const std::vector<float> left =
      factor(source, correction, correction.input_major, box.offset[0], rows);
  const std::vector<float> right =
      factor(source, correction, !correction.input_major, box.offset[1], cols);
  std::vector<float> values = read_floats(source, correction.weight, box);
  std::vector<float> sums;
  for (int64_t row = 0; row < rows; ++row) {
    sums.assign(cols, 0);
    for (int64_t k = 0; k < std::ssize(left) / rows; ++k) {
      const float weight = left[k * rows + row];
      for (int64_t col = 0; col < cols; ++col) sums[col] += weight * right[k * cols + col];
    }
    for (int64_t col = 0; col < cols; ++col) values[row * cols + col] += scale * sums[col];
  }
  return values;
}

void read_corrected(const Correction& correction, float scale, Source& source, const Box& box,
                    DType dtype, std::span<std::byte> out) {
  for_each_chunk(box, kChunkElements, [&](const Box& chunk, int64_t first) {
    const std::vector<float> values = corrected(source, correction, scale, chunk);
    converter(dtype, DType::F32)(&out[first * size_of(dtype)],
                                 std::as_bytes(std::span(values)).data(), chunk.count());
  });
}

}  // namespace

std::unique_ptr<Source> merged(std::shared_ptr<Source> source,
                               const std::vector<Correction>& corrections, float scale) {
  auto result = std::make_unique<DerivedSource>(std::move(source));
  for (const Correction& correction : corrections) {
    check_shapes(*result, correction);
    DerivedTensor& weight = result->tensors().at(correction.weight);
    weight.dtype = DType::F32;
    weight.compute = std::bind_front(read_corrected, correction, scale);
    result->tensors().erase(correction.down);
    result->tensors().erase(correction.up);
  }
  return result;
}

}  // namespace trainer::weights
