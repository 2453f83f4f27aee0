#include <algorithm>
#include <set>

#include "framework/io/input_file.h"
#include "framework/weights/boxes.h"
#include "framework/weights/convert.h"
#include "framework/weights/listed_source.h"
#include "framework/weights/model_files.h"
#include "framework/weights/pretrained.h"

namespace trainer::weights {
namespace {

constexpr int64_t kScratchBytes = 256 << 10;  // stays in cache from the read to the conversion

class Safetensors final : public ListedSource<StoredTensor> {
 public:
  Safetensors(std::filesystem::path path, std::map<std::string, StoredTensor> tensors)
      : path_(std::move(path)) {
    entries_ = std::move(tensors);
  }

  std::string description() const override { return path_; }
  int64_t bytes_read() const override { return bytes_read_; }
  DType dtype_of(const std::string& name) const override {
    return entry_of(name).dtype.value_or(DType::F32);
  }

  void read(const std::string& name, const Box& box, DType dtype,
            std::span<std::byte> out) override {
    const StoredTensor& tensor = entry_of(name);
    check_read(name, tensor.shape, box, dtype, out);
    const Converter convert = tensor.dtype ? converter(dtype, *tensor.dtype) : nullptr;
    if (!convert) {
      reject(
          "{} holds {} as {}, which cannot be read as {}; use weights in F32, BF16 or F16, "
          "not quantized ones",
          tensor.file.string(), name, tensor.type_name, name_of(dtype));
    }
    if (!file_ || file_->path() != tensor.file) file_ = std::make_unique<InputFile>(tensor.file);

    const bool same_type = *tensor.dtype == dtype;
    const int64_t size = size_of(*tensor.dtype);
    const int64_t limit = kScratchBytes / size;
    for_each_run(Box::full(tensor.shape), box, [&](int64_t from, int64_t to, int64_t count) {
      const int64_t start = tensor.offset + from * size;
      if (same_type) return file_->read(start, out.subspan(to * size, count * size));
      for (int64_t done = 0; done < count; done += limit) {
        const int64_t part = std::min(limit, count - done);
        file_->read(start + done * size, std::span(scratch_).first(part * size));
        convert(&out[(to + done) * size_of(dtype)], scratch_.data(), part);
      }
    });
    bytes_read_ += box.count() * size;
  }

 private:
  std::filesystem::path path_;
  std::unique_ptr<InputFile> file_;  // one at a time, however many the index lists
  std::vector<std::byte> scratch_ = std::vector<std::byte>(kScratchBytes);
  int64_t bytes_read_ = 0;
};

}  // namespace

std::unique_ptr<Source> open_safetensors(const std::filesystem::path& folder) {
  return std::make_unique<Safetensors>(folder, find_safetensors(folder));
}

std::unique_ptr<Source> open_safetensors_file(const std::filesystem::path& file) {
  return std::make_unique<Safetensors>(file, read_safetensors_header(file));
}

std::string sample_weights(const std::filesystem::path& folder) {
  constexpr int64_t kSamples = 256;
  constexpr int64_t kSampleBytes = 64;
  std::set<std::filesystem::path> files;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    if (entry.path().extension() == ".safetensors" && entry.is_regular_file(absent))
      files.insert(entry);
  }
  std::string samples;
  for (const std::filesystem::path& path : files) {
    const InputFile file(path);
    for (int64_t sample = 0; sample < kSamples; ++sample) {
      const int64_t offset = file.size() * sample / kSamples;
      samples += file.read(offset, std::min(kSampleBytes, file.size() - offset));
    }
  }
  return samples;
}

}  // namespace trainer::weights
