// Any bytes, as a file of a Hugging Face folder, are either refused as bad input or can be read in
// full. The first byte says which file they are: 'c' for config.json, 'i' for the index, 'h' for a
// safetensors header and, after a zero byte, its tensors, and any other for a whole such file.

#include <cstdlib>
#include <fstream>

#include <unistd.h>

#include "framework/base/error.h"
#include "framework/config/yaml.h"
#include "framework/weights/boxes.h"
#include "framework/weights/model_files.h"
#include "framework/weights/pretrained.h"

namespace trainer::weights {
namespace {

namespace fs = std::filesystem;

std::string with_length(const std::string& header, const std::string& tensors) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + tensors;
}

class Scratch {
 public:
  Scratch() {
    write("sharded/a", with_length(R"({"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})",
                                   std::string(4, 'w')));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { fs::remove_all(root_); }

  /// Returns the file's folder.
  fs::path write(const fs::path& name, const std::string& bytes) const {
    fs::path folder = (root_ / name).parent_path();
    fs::create_directories(folder);
    fs::remove(root_ / name);
    std::ofstream(root_ / name, std::ios::binary) << bytes;
    return folder;
  }

 private:
  fs::path root_ = fs::temp_directory_path() / fmt::format("weights-fuzz-{}", getpid());
};

/// What has opened must lie within its folder, and be readable to its last element.
void read_all(const fs::path& folder) {
  std::unique_ptr<Source> source;
  try {
    source = open_safetensors(folder);
  } catch (const InputError&) {
    return;
  }
  for (const auto& entry : find_safetensors(folder)) {
    if (!fs::equivalent(entry.second.file.parent_path(), folder)) std::abort();
    const Box whole = Box::full(entry.second.shape);
    if (whole.count() < 0) std::abort();
    if (!entry.second.dtype) continue;
    for_each_chunk(whole, 7, [&](const Box& chunk, int64_t /*first*/) {
      std::vector<std::byte> values(chunk.count() * sizeof(float));
      source->read(entry.first, chunk, DType::F32, values);
    });
  }
}

void read_config(const fs::path& folder) {
  try {
    config::leaves(config::parse_json(read_pretrained_config(folder), "config.json"));
  } catch (const InputError&) {
    return;
  }
}

void try_file(char kind, std::string bytes) {
  static const Scratch scratch;
  if (kind == 'c') return read_config(scratch.write(fs::path("single") / kConfigFile, bytes));
  if (kind == 'i') return read_all(scratch.write(fs::path("sharded") / kIndexFile, bytes));
  if (kind == 'h') {
    const size_t end = std::min(bytes.find('\0'), bytes.size());
    bytes = with_length(bytes.substr(0, end), bytes.substr(std::min(end + 1, bytes.size())));
  }
  read_all(scratch.write(fs::path("single") / kSingleFile, bytes));
}

}  // namespace
}  // namespace trainer::weights

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size > 0) trainer::weights::try_file(static_cast<char>(data[0]), {data + 1, data + size});
  return 0;
}
