#include "framework/weights/embeddings.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "framework/weights/boxes.h"
#include "framework/weights/convert.h"
#include "framework/weights/derived_source.h"

namespace trainer::weights {
namespace {

constexpr int64_t kChunkElements = 1 << 18;

/// Visits every row, and returns their mean.
std::vector<float> scan_rows(Source& source, const std::string& name,
                             const std::function<void(int64_t, std::span<const float>)>& visit) {
  const Box all = Box::full(source.shape_of(name).value());
  const int64_t rows = all.extent.at(0);
  const int64_t width = all.extent.at(1);
  const int64_t step = std::max<int64_t>(kChunkElements / width, 1);
  std::vector<double> sums(width);
  for (int64_t first = 0; first < rows; first += step) {
    const int64_t count = std::min(step, rows - first);
    const std::vector<float> values = read_floats(source, name, all.rows(first, count));
    for (int64_t row = 0; row < count; ++row) {
      const std::span<const float> own = std::span(values).subspan(row * width, width);
      std::ranges::transform(sums, own, sums.begin(), std::plus<>());
      visit(first + row, own);
    }
  }
  std::vector<float> mean(width);
  std::ranges::transform(sums, mean.begin(), [&](double sum) {
    return static_cast<float>(sum / static_cast<double>(rows));
  });
  return mean;
}

double squared_distance(std::span<const float> a, std::span<const float> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus<>(),
                               [](double x, double y) { return (x - y) * (x - y); });
}

/// Reads a matrix whose rows from `old_rows` on are the mean of those before.
struct GrownMatrix {
  std::string name;
  int64_t old_rows;
  std::vector<float> mean;  ///< Empty until a new row is read.

  void operator()(Source& source, const Box& box, DType dtype, std::span<std::byte> out) {
    const int64_t row_bytes = box.extent[1] * size_of(dtype);
    const int64_t old = std::clamp<int64_t>(old_rows - box.offset[0], 0, box.extent[0]);
    if (old > 0) source.read(name, box.rows(0, old), dtype, out.first(old * row_bytes));
    for (int64_t row = old; row < box.extent[0]; ++row) {
      if (mean.empty()) mean = scan_rows(source, name, [](int64_t, std::span<const float>) {});
      const auto columns = std::as_bytes(std::span(mean).subspan(box.offset[1]));
      converter(dtype, DType::F32)(out.data() + row * row_bytes, columns.data(), box.extent[1]);
    }
  }
};

}  // namespace

std::unique_ptr<Source> grown(std::shared_ptr<Source> source, const std::vector<std::string>& names,
                              int64_t rows) {
  auto result = std::make_unique<DerivedSource>(std::move(source));
  for (const std::string& name : names) {
    DerivedTensor& matrix = result->tensors().at(name);
    matrix.dtype = DType::F32;
    matrix.compute = GrownMatrix{name, matrix.shape.at(0)};
    matrix.shape[0] = rows;
  }
  return result;
}

bool are_equal(Source& source, const std::string& first, const std::string& second) {
  const Shape shape = source.shape_of(first).value();
  bool equal = source.shape_of(second) == shape;
  for_each_chunk(Box::full(shape), kChunkElements, [&](const Box& chunk, int64_t) {
    equal = equal && read_floats(source, first, chunk) == read_floats(source, second, chunk);
  });
  return equal;
}

bool is_untrained_row(Source& source, const std::string& name, int64_t row) {
  constexpr double kNear = 0.1;  // of the rows' typical distance from their mean
  const Box all = Box::full(source.shape_of(name).value());
  const std::vector<float> own = read_floats(source, name, all.rows(row, 1));
  const std::vector<float> zero(own.size());
  double nearest = squared_distance(own, zero);
  double sum = 0;
  const std::vector<float> mean =
      scan_rows(source, name, [&](int64_t other, std::span<const float> values) {
        if (other == row) return;
        const double distance = squared_distance(own, values);
        nearest = std::min(nearest, distance);
        sum += distance;
      });
  const double to_mean = squared_distance(own, mean);
  const double variance = sum / static_cast<double>(all.extent[0]) - to_mean;
  return std::min(nearest, to_mean) < kNear * kNear * variance;
}

}  // namespace trainer::weights
