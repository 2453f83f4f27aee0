#include "framework/weights/nf4.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "framework/weights/boxes.h"
#include "framework/weights/convert.h"
#include "framework/weights/derived_source.h"
#include "kernels/api/nf4.h"

namespace trainer::weights {
namespace {

using kernels::kNf4Block;

constexpr int64_t kChunkElements = 1 << 20;
constexpr int64_t kWordBytes = size_of(DType::I32);
constexpr kernels::Nf4Levels kLevels = kernels::nf4_levels();

constexpr auto kMidpoints = [] {
  std::array<float, kernels::kNf4Codes - 1> midpoints{};
  for (size_t i = 0; i < midpoints.size(); ++i)
    midpoints[i] = (kLevels.at[i] + kLevels.at[i + 1]) / 2;
  return midpoints;
}();

int64_t group_bytes(const Nf4Matrix& matrix) {
  return kernels::nf4_words(matrix.group()) * kWordBytes;
}

Box flipped(const Box& box) {
  return {{box.offset[1], box.offset[0]}, {box.extent[1], box.extent[0]}};
}

/// Packs `group`, which lies in `block`, into zeroed bytes. False if a value is not finite.
bool encode_group(std::span<const float> block, std::span<const float> group, std::byte* out) {
  float scale = 0;
  bool finite = true;
  for (const float value : block) {
    scale = std::max(scale, std::fabs(value));
    finite &= std::isfinite(value);
  }
  std::memcpy(out, &scale, sizeof scale);
  const float inverse = 1 / std::max(scale, 1e-38F);
  std::array<float, kNf4Block> scaled{};
  std::ranges::transform(group, scaled.begin(), [=](float value) { return value * inverse; });
  std::array<int32_t, kNf4Block> codes{};
  for (const float midpoint : kMidpoints) {
    for (int i = 0; i < kNf4Block; ++i) codes[i] += scaled[i] > midpoint ? 1 : 0;
  }
  for (size_t i = 0; i < group.size(); ++i)
    out[kWordBytes + i / 2] |= static_cast<std::byte>(codes[i] << (i % 2 == 0 ? 4 : 0));
  return finite;
}

float decode(const std::byte* group, int64_t column) {
  float scale = 0;
  std::memcpy(&scale, group, sizeof scale);
  const auto pair = std::to_integer<unsigned>(group[kWordBytes + column / 2]);
  return kLevels.at[column % 2 == 0 ? pair >> 4U : pair & 0xFU] * scale;
}

/// The values, as [out, in], of all the blocks that a box of groups touches.
Box blocks_of(const Nf4Matrix& matrix, const Box& groups) {
  if (matrix.group() == kNf4Block) {
    return {{groups.offset[0], groups.offset[1] * kNf4Block},
            {groups.extent[0], groups.extent[1] * kNf4Block}};
  }
  const int64_t margin = ceil_div(kNf4Block, matrix.inputs());
  const int64_t first = std::max<int64_t>(0, groups.offset[0] - margin);
  const int64_t end = std::min(matrix.outputs(), groups.offset[0] + groups.extent[0] + margin);
  return {{first, 0}, {end - first, matrix.inputs()}};
}

std::vector<std::byte> encode(Source& source, const Nf4Matrix& matrix, const Box& groups) {
  const Box held = blocks_of(matrix, groups);
  std::vector<float> values =
      read_floats(source, matrix.name, matrix.input_major ? flipped(held) : held);
  if (matrix.input_major) values = transposed(values, held.extent[1], held.extent[0]);

  const int64_t width = matrix.group();
  const int64_t bytes = group_bytes(matrix);
  std::vector<std::byte> packed(groups.count() * bytes);
  for (int64_t i = 0; i < groups.count(); ++i) {
    const int64_t row = groups.offset[0] + i / groups.extent[1];
    const int64_t col = (groups.offset[1] + i % groups.extent[1]) * width;
    const int64_t own = (row - held.offset[0]) * held.extent[1] + col - held.offset[1];
    const int64_t block = own - (row * matrix.inputs() + col) % kNf4Block;
    const int64_t length = std::min<int64_t>(kNf4Block, held.count() - block);
    if (encode_group(std::span(values).subspan(block, length),
                     std::span(values).subspan(own, width), &packed[i * bytes]))
      continue;
    reject("in {}, {} has values that are not finite, so it cannot be quantized; use other weights",
           source.description(), matrix.name);
  }
  return packed;
}

void read_packed(const Nf4Matrix& matrix, Source& source, const Box& box, DType dtype,
                 std::span<std::byte> out) {
  if (box.count() == 0) return;
  if (dtype != DType::I32) throw std::logic_error(matrix.name + " is packed into int32");
  const int64_t words = kernels::nf4_words(matrix.group());
  const int64_t first = box.offset[1] / words;
  const int64_t count = ceil_div(box.offset[1] + box.extent[1], words) - first;
  const int64_t row_bytes = box.extent[1] * kWordBytes;
  const int64_t step = std::max<int64_t>(1, kChunkElements / matrix.inputs());
  for (int64_t done = 0; done < box.extent[0]; done += step) {
    const int64_t rows = std::min(step, box.extent[0] - done);
    const std::vector<std::byte> packed =
        encode(source, matrix, {{box.offset[0] + done, first}, {rows, count}});
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(&out[(done + row) * row_bytes],
                  &packed[(row * count * words + box.offset[1] % words) * kWordBytes], row_bytes);
    }
  }
}

/// A box of the matrix as [out, in].
std::vector<float> values_of(Source& source, const Nf4Matrix& matrix, const Box& box) {
  const int64_t width = matrix.group();
  const int64_t words = kernels::nf4_words(width);
  const int64_t first = box.offset[1] / width;
  const int64_t count = ceil_div(box.offset[1] + box.extent[1], width) - first;
  const Box stored{{box.offset[0], first * words}, {box.extent[0], count * words}};
  std::vector<std::byte> packed(stored.count() * kWordBytes);
  source.read(matrix.name + kNf4Suffix, stored, DType::I32, packed);

  std::vector<float> values;
  values.reserve(box.count());
  for (int64_t row = 0; row < box.extent[0]; ++row) {
    for (int64_t col = box.offset[1]; col < box.offset[1] + box.extent[1]; ++col) {
      const int64_t group = row * count + col / width - first;
      values.push_back(decode(&packed[group * words * kWordBytes], col % width));
    }
  }
  return values;
}

void read_unpacked(const Nf4Matrix& matrix, Source& source, const Box& box, DType dtype,
                   std::span<std::byte> out) {
  if (box.count() == 0) return;
  const Converter convert = converter(dtype, DType::F32);
  if (!convert) reject("{} cannot be read as {}", matrix.name, name_of(dtype));
  for_each_chunk(box, kChunkElements, [&](const Box& chunk, int64_t first) {
    const std::vector<float> values = matrix.input_major
                                          ? transposed(values_of(source, matrix, flipped(chunk)),
                                                       chunk.extent[1], chunk.extent[0])
                                          : values_of(source, matrix, chunk);
    convert(&out[first * size_of(dtype)], std::as_bytes(std::span(values)).data(), chunk.count());
  });
}

/// Takes a tensor, which must have this shape, off the list.
DerivedTensor take(DerivedSource& source, const std::string& name, const Shape& shape) {
  if (const Shape& found = source.entry_of(name).shape; found != shape) {
    reject("in {}, {} is {}, not {}; use the model settings that it was saved with",
           source.description(), name, to_string(found), to_string(shape));
  }
  return source.tensors().extract(name).mapped();
}

}  // namespace

int64_t Nf4Matrix::group() const { return std::gcd<int64_t>(inputs(), kNf4Block); }

Shape Nf4Matrix::packed_shape() const {
  return {outputs(), inputs() / group() * kernels::nf4_words(group())};
}

std::unique_ptr<Source> quantized(std::shared_ptr<Source> source,
                                  const std::vector<Nf4Matrix>& matrices) {
  auto result = std::make_unique<DerivedSource>(std::move(source));
  for (const Nf4Matrix& matrix : matrices) {
    const DerivedTensor plain = take(*result, matrix.name, matrix.shape);
    result->tensors()[matrix.name + kNf4Suffix] = {plain.source, plain.original,
                                                   matrix.packed_shape(), DType::I32,
                                                   std::bind_front(read_packed, matrix)};
  }
  return result;
}

std::unique_ptr<Source> dequantized(std::shared_ptr<Source> source,
                                    const std::vector<Nf4Matrix>& matrices) {
  auto result = std::make_unique<DerivedSource>(std::move(source));
  for (const Nf4Matrix& matrix : matrices) {
    const DerivedTensor packed = take(*result, matrix.name + kNf4Suffix, matrix.packed_shape());
    result->tensors()[matrix.name] = {packed.source, packed.original, matrix.shape, DType::F32,
                                      std::bind_front(read_unpacked, matrix)};
  }
  return result;
}

}  // namespace trainer::weights
