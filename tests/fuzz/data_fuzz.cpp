// Any bytes, as a data file, are either refused as bad input or give samples that can all be read,
// and that do not depend on the chunks in which text is tokenized. The first byte chooses the
// format and the tokenizer, unless it starts a prepared file.

#include <array>
#include <cstdlib>
#include <fstream>

#include <unistd.h>

#include "framework/data/text/tokens.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

struct Folder {
  fs::path path = fs::temp_directory_path() / fmt::format("trainer-fuzz-{}", getpid());

  Folder() { fs::create_directory(path); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { fs::remove_all(path); }

  fs::path write(const std::string& name, std::string_view bytes) const {
    fs::remove(path / name);
    std::ofstream(path / name, std::ios::binary) << bytes;
    return path / name;
  }
};

std::vector<std::shared_ptr<const tokenizer::Tokenizer>> load_tokenizers() {
  std::vector<std::shared_ptr<const tokenizer::Tokenizer>> all{nullptr};  // for `chars`
  for (const char* name : {"digits", "gpt2", "llama2", "llama3", "mistral", "qwen2", "unknown"}) {
    const fs::path folder = fs::path(__FILE__).parent_path() / "../tokenizer/tokenizers";
    tokenizer::TokenizerFiles files =
        tokenizer::Tokenizer::from_path(folder / fmt::format("{}.json", name))->files();
    files["config.json"] = R"({"eos_token_id": 2})";
    all.push_back(tokenizer::Tokenizer::from_files(files, name));
  }
  return all;
}

/// Empty if the data is refused.
std::vector<int32_t> all_samples(const Options& options, const TokenRequest& request) {
  std::vector<int32_t> all;
  try {
    const auto train = open_tokens(options, request).splits.train;
    for (int64_t index = 0; index < std::min<int64_t>(train->size(), 1000); ++index) {
      all.resize(all.size() + 3 * request.seq_len);
      int32_t* end = all.data() + all.size();
      train->read(index, std::array{reinterpret_cast<std::byte*>(end - 3 * request.seq_len),
                                    reinterpret_cast<std::byte*>(end - 2 * request.seq_len),
                                    reinterpret_cast<std::byte*>(end - request.seq_len)});
    }
  } catch (const InputError&) {
    all.clear();
  }
  return all;
}

void check(std::string_view input) {
  static const Folder folder;
  static const auto tokenizers = load_tokenizers();
  Options options;
  TokenRequest request{.seq_len = 16};
  const auto choice = static_cast<uint8_t>(input[0]);
  if (input.starts_with("\x89HDF")) {
    options.path = {folder.write("prepared.h5", input)};
  } else if (input.remove_prefix(1); choice % 4 == 0) {
    options.path = {folder.write("bare.bin", input)};
  } else if (choice % 4 == 1) {
    folder.write("megatron.idx", input);
    options.path = {folder.write("megatron.bin", std::string(choice, 1) + "\1")};
  } else {
    options.path = {folder.write(choice % 4 == 2 ? "plain.txt" : "records.jsonl", input)};
    request.tokenizer = tokenizers[choice / 4 % tokenizers.size()];
    options.tokenizer = request.tokenizer ? "auto" : "chars";
  }
  const std::vector<int32_t> whole = all_samples(options, request);
  options.work.chunk_bytes = 5 + 19 * (choice / 32);
  if (all_samples(options, request) != whole) std::abort();
}

}  // namespace
}  // namespace trainer::data

// HDF5 leaks a little when it refuses a file.
extern "C" const char* __lsan_default_suppressions() { return "leak:libhdf5"; }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  if (size > 0) trainer::data::check({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
