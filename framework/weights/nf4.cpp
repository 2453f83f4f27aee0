#include "framework/weights/nf4.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "framework/weights/boxes.h"
#include "framework/weights/convert.h"
#include "framework/weights/listed_source.h"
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

std::vector<float> transposed(const std::vector<float>& values, int64_t rows, int64_t cols) {
  std::vector<float> result(values.size());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) result[col * rows + row] = values[row * cols + col];
  }
  return result;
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

struct Entry {
  Shape shape;
  std::optional<Nf4Matrix> matrix;
};

/// A source in which some matrices have changed their form.
class Recoded : public ListedSource<Entry> {
 public:
  std::string description() const override { return source_->description(); }
  int64_t bytes_read() const override { return source_->bytes_read(); }
  DType dtype_of(const std::string& name) const override {
    if (!entry_of(name).matrix) return source_->dtype_of(name);
    return name.ends_with(kNf4Suffix) ? DType::I32 : DType::F32;
  }

  void read(const std::string& name, const Box& box, DType dtype,
            std::span<std::byte> out) override {
    const Entry& entry = entry_of(name);
    if (!entry.matrix) return source_->read(name, box, dtype, out);
    check_read(name, entry.shape, box, dtype, out);
    if (box.count() > 0) recode(*entry.matrix, box, dtype, out);
  }

 protected:
  explicit Recoded(std::shared_ptr<Source> source) : source_(std::move(source)) {
    for (const std::string& name : source_->names())
      entries_[name].shape = source_->shape_of(name).value_or(Shape{});
  }

  void replace(const std::string& old_name, const Shape& old_shape, const std::string& name,
               Entry entry) {
    if (const Shape& found = entry_of(old_name).shape; found != old_shape) {
      reject("in {}, {} is {}, not {}; use the model settings that it was saved with",
             source_->description(), old_name, to_string(found), to_string(old_shape));
    }
    entries_.erase(old_name);
    entries_[name] = std::move(entry);
  }

  virtual void recode(const Nf4Matrix& matrix, const Box& box, DType dtype,
                      std::span<std::byte> out) = 0;

  std::shared_ptr<Source> source_;
};

class Quantized final : public Recoded {
 public:
  Quantized(std::shared_ptr<Source> source, const std::vector<Nf4Matrix>& matrices)
      : Recoded(std::move(source)) {
    for (const Nf4Matrix& matrix : matrices)
      replace(matrix.name, matrix.shape, matrix.name + kNf4Suffix, {matrix.packed_shape(), matrix});
  }

 private:
  void recode(const Nf4Matrix& matrix, const Box& box, DType dtype,
              std::span<std::byte> out) override {
    if (dtype != DType::I32) throw std::logic_error(matrix.name + " is packed into int32");
    const int64_t words = kernels::nf4_words(matrix.group());
    const int64_t first = box.offset[1] / words;
    const int64_t count = ceil_div(box.offset[1] + box.extent[1], words) - first;
    const int64_t row_bytes = box.extent[1] * kWordBytes;
    const int64_t step = std::max<int64_t>(1, kChunkElements / matrix.inputs());
    for (int64_t done = 0; done < box.extent[0]; done += step) {
      const int64_t rows = std::min(step, box.extent[0] - done);
      const std::vector<std::byte> packed =
          encode(matrix, {{box.offset[0] + done, first}, {rows, count}});
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(&out[(done + row) * row_bytes],
                    &packed[(row * count * words + box.offset[1] % words) * kWordBytes], row_bytes);
      }
    }
  }

  /// The values, as [out, in], of all the blocks that a box of groups touches.
  static Box blocks_of(const Nf4Matrix& matrix, const Box& groups) {
    if (matrix.group() == kNf4Block) {
      return {{groups.offset[0], groups.offset[1] * kNf4Block},
              {groups.extent[0], groups.extent[1] * kNf4Block}};
    }
    const int64_t margin = ceil_div(kNf4Block, matrix.inputs());
    const int64_t first = std::max<int64_t>(0, groups.offset[0] - margin);
    const int64_t end = std::min(matrix.outputs(), groups.offset[0] + groups.extent[0] + margin);
    return {{first, 0}, {end - first, matrix.inputs()}};
  }

  std::vector<std::byte> encode(const Nf4Matrix& matrix, const Box& groups) {
    const Box held = blocks_of(matrix, groups);
    std::vector<float> values(held.count());
    source_->read(matrix.name, matrix.input_major ? flipped(held) : held, DType::F32,
                  std::as_writable_bytes(std::span(values)));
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
      reject(
          "in {}, {} has values that are not finite, so it cannot be quantized; use other weights",
          description(), matrix.name);
    }
    return packed;
  }
};

class Dequantized final : public Recoded {
 public:
  Dequantized(std::shared_ptr<Source> source, const std::vector<Nf4Matrix>& matrices)
      : Recoded(std::move(source)) {
    for (const Nf4Matrix& matrix : matrices)
      replace(matrix.name + kNf4Suffix, matrix.packed_shape(), matrix.name, {matrix.shape, matrix});
  }

 private:
  void recode(const Nf4Matrix& matrix, const Box& box, DType dtype,
              std::span<std::byte> out) override {
    const Converter convert = converter(dtype, DType::F32);
    if (!convert) reject("{} cannot be read as {}", matrix.name, name_of(dtype));
    for_each_chunk(box, kChunkElements, [&](const Box& chunk, int64_t first) {
      const std::vector<float> values =
          matrix.input_major
              ? transposed(values_of(matrix, flipped(chunk)), chunk.extent[1], chunk.extent[0])
              : values_of(matrix, chunk);
      convert(&out[first * size_of(dtype)], std::as_bytes(std::span(values)).data(), chunk.count());
    });
  }

  /// A box of the matrix as [out, in].
  std::vector<float> values_of(const Nf4Matrix& matrix, const Box& box) {
    const int64_t width = matrix.group();
    const int64_t words = kernels::nf4_words(width);
    const int64_t first = box.offset[1] / width;
    const int64_t count = ceil_div(box.offset[1] + box.extent[1], width) - first;
    const Box stored{{box.offset[0], first * words}, {box.extent[0], count * words}};
    std::vector<std::byte> packed(stored.count() * kWordBytes);
    source_->read(matrix.name + kNf4Suffix, stored, DType::I32, packed);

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
};

}  // namespace

int64_t Nf4Matrix::group() const { return std::gcd<int64_t>(inputs(), kNf4Block); }

Shape Nf4Matrix::packed_shape() const {
  return {outputs(), inputs() / group() * kernels::nf4_words(group())};
}

std::unique_ptr<Source> quantized(std::shared_ptr<Source> source,
                                  const std::vector<Nf4Matrix>& matrices) {
  return std::make_unique<Quantized>(std::move(source), matrices);
}

std::unique_ptr<Source> dequantized(std::shared_ptr<Source> source,
                                    const std::vector<Nf4Matrix>& matrices) {
  return std::make_unique<Dequantized>(std::move(source), matrices);
}

}  // namespace trainer::weights
