#include "framework/weights/safetensors_writer.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "framework/base/error.h"
#include "framework/weights/boxes.h"
#include "framework/weights/convert.h"
#include "framework/weights/model_files.h"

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
    for_each_chunk(Box::full(tensor.second), kChunkElements, [&](const Box& chunk, int64_t) {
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

void write_model_safetensors(Source& source, const std::map<std::string, Shape>& tensors,
                             DType dtype, int64_t max_shard_bytes,
                             const std::filesystem::path& folder) {
  std::vector<std::map<std::string, Shape>> shards(1);
  int64_t parameters = 0;
  int64_t shard_bytes = 0;
  for (const auto& [name, shape] : tensors) {
    const int64_t bytes = count_of(shape) * size_of(dtype);
    if (shard_bytes > 0 && shard_bytes + bytes > max_shard_bytes) {
      shards.emplace_back();
      shard_bytes = 0;
    }
    shards.back()[name] = shape;
    shard_bytes += bytes;
    parameters += count_of(shape);
  }
  nlohmann::json index;
  index["metadata"] = {{"total_parameters", parameters},
                       {"total_size", parameters * size_of(dtype)}};
  for (size_t at = 0; at < shards.size(); ++at) {
    const std::string name =
        shards.size() == 1 ? std::string(kSingleFile)
                           : fmt::format("model-{:05}-of-{:05}.safetensors", at + 1, shards.size());
    OutputFile file(folder / name);
    write_safetensors(source, shards[at], dtype, file);
    file.sync_and_close();
    for (const auto& tensor : shards[at]) index["weight_map"][tensor.first] = name;
  }
  if (shards.size() > 1) replace_file(folder / kIndexFile, index.dump(2) + "\n");
}

}  // namespace trainer::weights
