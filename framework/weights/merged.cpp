#include "framework/weights/merged.h"

#include "framework/weights/boxes.h"
#include "framework/weights/convert.h"
#include "framework/weights/listed_source.h"

namespace trainer::weights {
namespace {

constexpr int64_t kChunkElements = 1 << 20;

struct Entry {
  Shape shape;
  std::optional<Correction> correction;
};

class Merged final : public ListedSource<Entry> {
 public:
  Merged(std::shared_ptr<Source> source, const std::vector<Correction>& corrections, float scale)
      : source_(std::move(source)), scale_(scale) {
    for (const std::string& name : source_->names())
      entries_[name].shape = source_->shape_of(name).value_or(Shape{});
    for (const Correction& correction : corrections) {
      check(correction);
      entries_.at(correction.weight).correction = correction;
      entries_.erase(correction.down);
      entries_.erase(correction.up);
    }
  }

  std::string description() const override { return source_->description(); }
  int64_t bytes_read() const override { return source_->bytes_read(); }
  DType dtype_of(const std::string& name) const override {
    return entry_of(name).correction ? DType::F32 : source_->dtype_of(name);
  }

  void read(const std::string& name, const Box& box, DType dtype,
            std::span<std::byte> out) override {
    const Entry& entry = entry_of(name);
    if (!entry.correction) return source_->read(name, box, dtype, out);
    check_read(name, entry.shape, box, dtype, out);
    for_each_chunk(box, kChunkElements, [&](const Box& chunk, int64_t first) {
      const std::vector<float> values = corrected(*entry.correction, chunk);
      converter(dtype, DType::F32)(&out[first * size_of(dtype)],
                                   std::as_bytes(std::span(values)).data(), chunk.count());
    });
  }

 private:
  void check(const Correction& correction) const {
    const Shape& down = entry_of(correction.down).shape;
    const Shape& up = entry_of(correction.up).shape;
    if (down.size() == 2 && up.size() == 2 && down[0] == up[1] &&
        entry_of(correction.weight).shape ==
            (correction.input_major ? Shape{down[1], up[0]} : Shape{up[0], down[1]}))
      return;
    reject("{}: the shapes of {} and {} do not fit {}", description(), correction.down,
           correction.up, correction.weight);
  }

  /// [rank, count]: a factor's part for these features of the weight's input or output.
  std::vector<float> factor(const Correction& correction, bool of_input, int64_t first,
                            int64_t count) {
    const int64_t rank = source_->shape_of(correction.down).value_or(Shape{0})[0];
    if (of_input) return read_floats(*source_, correction.down, {{0, first}, {rank, count}});
    const std::vector<float> tall =
        read_floats(*source_, correction.up, {{first, 0}, {count, rank}});
    std::vector<float> wide(tall.size());
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t k = 0; k < rank; ++k) wide[k * count + i] = tall[i * rank + k];
    }
    return wide;
  }

  std::vector<float> corrected(const Correction& correction, const Box& box) {
    const int64_t rows = box.extent[0];
    const int64_t cols = box.extent[1];
    const std::vector<float> left = factor(correction, correction.input_major, box.offset[0], rows);
    const std::vector<float> right =
        factor(correction, !correction.input_major, box.offset[1], cols);
    std::vector<float> values = read_floats(*source_, correction.weight, box);
    std::vector<float> sums;
    for (int64_t row = 0; row < rows; ++row) {
      sums.assign(cols, 0);
      for (int64_t k = 0; k < std::ssize(left) / rows; ++k) {
        const float weight = left[k * rows + row];
        for (int64_t col = 0; col < cols; ++col) sums[col] += weight * right[k * cols + col];
      }
      for (int64_t col = 0; col < cols; ++col) values[row * cols + col] += scale_ * sums[col];
    }
    return values;
  }

  std::shared_ptr<Source> source_;
  float scale_;
};

}  // namespace

std::unique_ptr<Source> merged(std::shared_ptr<Source> source,
                               const std::vector<Correction>& corrections, float scale) {
  return std::make_unique<Merged>(std::move(source), corrections, scale);
}

}  // namespace trainer::weights
