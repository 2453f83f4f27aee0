#include "framework/weights/safetensors_writer.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "framework/config/error.h"
#include "framework/weights/boxes.h"
#include "framework/weights/convert.h"

namespace trainer::weights {
namespace {

constexpr int64_t kChunkElements = 1 << 21;
constexpr float kHalfOverflow = 65520;  // the least that rounds to infinity

std::string header_of(const std::map<std::string, Shape>& tensors, DType dtype) {
  const char* type = dtype == DType::F32 ? "F32" : dtype == DType::BF16 ? "BF16" : "F16";
  nlohmann::json header;
  header["__metadata__"]["format"] = "pt";
  int64_t end = 0;
  for (const auto& [name, shape] : tensors) {
    const int64_t begin = std::exchange(end, end + count_of(shape) * size_of(dtype));
    header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump();
  const uint64_t length = (text.size() + 7) / 8 * 8;  // so that the tensors are aligned
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

void check_fits_half(const std::string& name, const std::vector<float>& values) {
  const auto large = std::find_if(values.begin(), values.end(),
                                  [](float value) { return std::fabs(value) >= kHalfOverflow; });
  if (large != values.end())
    reject("{} holds {}, which is too large for float16; use bfloat16 or float32", name, *large);
}

}  // namespace

void write_safetensors(Source& source, const std::map<std::string, Shape>& tensors, DType dtype,
                       OutputFile& file) {
  file.append(header_of(tensors, dtype));
  std::vector<float> values;
  std::string bytes;
  for (const auto& tensor : tensors) {
    const std::string& name = tensor.first;
    for_each_chunk(Box::whole(tensor.second), kChunkElements, [&](const Box& chunk, int64_t) {
      values.assign(chunk.count(), 0);
      const std::span<std::byte> wide = std::as_writable_bytes(std::span(values));
      if (source.shape_of(name)) source.read(name, chunk, DType::F32, wide);
      if (dtype == DType::F16) check_fits_half(name, values);
      bytes.resize(chunk.count() * size_of(dtype));
      converter(dtype, DType::F32)(reinterpret_cast<std::byte*>(bytes.data()), wide.data(),
                                   chunk.count());
      file.append(bytes);
    });
  }
}

}  // namespace trainer::weights
