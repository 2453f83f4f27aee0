#include <cmath>

#include <sys/stat.h>

#include "framework/base/error.h"
#include "framework/weights/pretrained.h"
#include "kernels/api/small_float.h"
#include "tests/support/support.h"
#include "tests/weights/fixtures.h"

namespace trainer::weights {
namespace {

namespace fs = std::filesystem;
using namespace testing;

constexpr const char* kModel = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

template <class T>
std::string raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string file_of(const std::string& header, const std::string& data) {
  return raw<uint64_t>({header.size()}) + header + data;
}

std::string entry(const char* name, const char* type, const Shape& shape, size_t begin,
                  size_t end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", name, type,
                     to_string(shape), begin, end);
}

std::string one_tensor(const char* name, const char* type, const Shape& shape,
                       const std::string& data) {
  return file_of("{" + entry(name, type, shape, 0, data.size()) + "} ", data);
}

std::string refusal_of(const fs::path& folder) {
  return message_of<InputError>([&] { open_safetensors(folder); });
}

TEST_CASE("any box is read, and only its bytes") {
  const Shape shape{5, 6, 7};
  const TempDir dir;
  dir.write(kModel, one_tensor("w", "F32", shape, raw(pattern("w", shape, Box::full(shape)))));
  const auto source = open_safetensors(dir.path());
  CHECK(source->names() == std::vector<std::string>{"w"});
  CHECK(source->shape_of("w") == shape);
  CHECK_FALSE(source->shape_of("v").has_value());
  int64_t bytes = 0;
  for (const Box& box : {Box::full(shape), shard(shape, 0, 1, 2), shard(shape, 0, 3, 4),
                         Box{{1, 2, 3}, {3, 2, 4}}}) {
    CHECK(read_box(*source, "w", box) == pattern("w", shape, box));
    bytes += box.count() * 4;
  }
  CHECK(source->bytes_read() == bytes);
}

TEST_CASE("every bf16 and fp16 code widens to its value") {
  std::vector<uint16_t> codes(3 * 65536 + 5);  // more than is converted at a time
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<uint16_t>(i + i / 65536);
  const Shape shape{std::ssize(codes)};
  for (const auto& [type, mantissa] : {std::pair{"BF16", 7}, {"F16", 10}}) {
    const TempDir dir;
    dir.write(kModel, one_tensor("w", type, shape, raw(codes)));
    const std::vector<float> values =
        read_box(*open_safetensors(dir.path()), "w", Box::full(shape));
    const int top = (1 << (15 - mantissa)) - 1;
    int64_t wrong = 0;
    for (size_t i = 0; i < codes.size(); ++i) {
      const int exponent = (codes[i] >> mantissa) & top;
      const int fraction = codes[i] & ((1 << mantissa) - 1);
      double value = std::ldexp(fraction + (exponent > 0 ? 1 << mantissa : 0),
                                std::max(exponent, 1) - top / 2 - mantissa);
      if (exponent == top) value = fraction == 0 ? INFINITY : NAN;
      if (codes[i] >= 0x8000) value = -value;
      wrong += std::isnan(value) ? !std::isnan(values[i]) : values[i] != value;
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("tensors of other types matter only when they are read") {
  const TempDir dir;
  dir.write(kModel,
            file_of(R"({"__metadata__":{"format":"pt"},)" + entry("mask", "BOOL", {3}, 0, 3) + "," +
                        entry("empty", "F32", {0, 2}, 3, 3) + "," + entry("w", "F32", {}, 3, 7) +
                        "," + entry("packed", "F4", {2}, 7, 8) + "}",
                    "abc" + raw<float>({2.5F}) + "d"));
  const auto source = open_safetensors(dir.path());
  CHECK(read_box(*source, "w", {}) == std::vector{2.5F});
  check_mentions(message_of<InputError>([&] { read_box(*source, "mask", Box::full({3})); }),
                 {kModel, "mask", "BOOL"});
}

TEST_CASE("a broken file is refused by name, with its cause") {
  const std::string four = "abcd";
  const std::string good = one_tensor("w", "F32", {1}, four);
  const auto with = [&](const std::string& fields) {
    return file_of("{\"w\":" + fields + "}", four);
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "only 0 bytes"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"},
      {"<!DOCTYPE html><title>404</title>", "above the limit"},
      {good.substr(0, 20), "truncated within its header"},
      {good.substr(0, good.size() - 1), "truncated"},
      {good + "x", "too long"},
      {file_of("[]", ""), "not one JSON object"},
      {file_of("{\"\xFF\":1}", ""), "UTF-8"},
      {file_of(std::string(100'000, '['), ""), "nested more than 64"},
      {with("7"), "lacks a valid"},
      {with(R"({"dtype":4,"shape":[1],"data_offsets":[0,4]})"), "lacks a valid"},
      {with(R"({"dtype":"F32","shape":[-1],"data_offsets":[0,4]})"), "lacks a valid"},
      {with(R"({"dtype":"F32","shape":[1],"data_offsets":[4,0]})"), "lacks a valid"},
      {with(R"({"dtype":"U8","shape":[1],"data_offsets":[0,18446744073709551615]})"), "lacks"},
      {one_tensor("w", "F32", {1L << 32, 1L << 32}, ""), "too large"},
      {one_tensor("w", "F32", {2}, four), "needs 8"},
      {file_of("{" + entry("v", "F32", {1}, 0, 4) + "," + entry("w", "F16", {1}, 2, 4) + "}", four),
       "w overlaps"},
      {file_of("{" + entry("w", "F16", {1}, 0, 2) + "," + entry("w", "F16", {1}, 2, 4) + "}", four),
       "bytes of no tensor"}};
  for (const auto& [bytes, cause] : cases) {
    const TempDir dir;
    const fs::path file = dir.write(kModel, bytes);
    check_mentions(refusal_of(dir.path()), {file, cause});
  }
}

TEST_CASE("a file that shrinks after it was opened is not read as zeros") {
  const TempDir dir;
  const fs::path file = dir.write(kModel, one_tensor("w", "F32", {2}, "abcdefgh"));
  const auto source = open_safetensors(dir.path());
  fs::resize_file(file, fs::file_size(file) - 1);
  check_mentions(message_of<InputError>([&] { read_box(*source, "w", Box::full({2})); }),
                 {file, "truncated"});
}

TEST_CASE("an index joins files, which may be links, and must stay within its folder") {
  const TempDir dir;
  const fs::path folder = dir / "model";
  dir.write("model/a.safetensors", one_tensor("v", "F32", {1}, raw<float>({1})));
  const fs::path blob = dir.write("blob", one_tensor("w", "F32", {1}, raw<float>({2})));
  fs::create_symlink("../blob", folder / "b.safetensors");
  const auto put_w_in = [&](const std::string& file) {
    dir.write(folder / kIndex, R"({"weight_map":{"v":"a.safetensors","w":")" + file + "\"}}");
  };
  put_w_in("b.safetensors");
  const auto source = open_safetensors(folder);
  CHECK(read_box(*source, "v", Box::full({1})) == std::vector{1.0F});
  CHECK(read_box(*source, "w", Box::full({1})) == std::vector{2.0F});

  for (const auto& [file, cause] : std::vector<std::pair<std::string, std::string>>{
           {"../blob", "within its folder"},
           {blob, "within its folder"},
           {"", "within its folder"},
           {"c.safetensors", "c.safetensors is missing"},
           {"a.safetensors", "a.safetensors lacks w"}}) {
    put_w_in(file);
    check_mentions(refusal_of(folder), {kIndex, cause});
  }
  dir.write(folder / kIndex, "{}");
  check_mentions(refusal_of(folder), {kIndex, "weight_map"});
  fs::remove(folder / kIndex);
  check_mentions(refusal_of(folder), {"download the index"});
}

TEST_CASE("a tensor that the index leaves out is still seen, and the index decides between two") {
  const TempDir dir;
  dir.write("a", file_of("{" + entry("v", "F32", {1}, 0, 4) + "," + entry("w", "F32", {1}, 4, 8) +
                             "," + entry("x", "F32", {1}, 8, 12) + "}",
                         raw<float>({1, 2, 3})));
  dir.write("b", one_tensor("w", "F32", {1}, raw<float>({4})));
  dir.write(kIndex, R"({"weight_map": {"v": "a", "w": "b"}})");
  const auto source = open_safetensors(dir.path());
  CHECK(source->names() == std::vector<std::string>{"v", "w", "x"});
  CHECK(read_box(*source, "w", Box::full({1})) == std::vector{4.0F});
}

TEST_CASE("a folder without safetensors says what to do") {
  const TempDir dir;
  check_mentions(refusal_of(dir / "absent"), {"absent is not a folder", "No such file"});
  check_mentions(refusal_of(dir.path()), {"has neither model.safetensors"});
  const fs::path pickle = dir.write("pytorch_model.bin", "");
  check_mentions(refusal_of(pickle), {"it is a file"});
  check_mentions(refusal_of(dir.path()), {"pytorch_model.bin", "save_pretrained"});
  REQUIRE(mkfifo((dir / kModel).c_str(), 0600) == 0);
  check_mentions(refusal_of(dir.path()), {kModel, "not a regular file"});
}

TEST_CASE("config.json is one JSON object") {
  const TempDir dir;
  const auto refusal = [&] {
    return message_of<InputError>([&] { read_pretrained_config(dir.path()); });
  };
  check_mentions(refusal(), {"config.json is missing"});
  dir.write("config.json", "\xEF\xBB\xBF{\r\n\"n_layer\": 2}");
  CHECK(read_pretrained_config(dir.path()) == "{\r\n\"n_layer\": 2}");
  dir.write("config.json", "{\n\"n_layer\": 2,\n}");
  check_mentions(refusal(), {"config.json", "line 3"});
  dir.write("config.json", std::string("{}\0{}", 5));
  check_mentions(refusal(), {"config.json", "zero byte"});
}

TEST_CASE("renaming hides some tensors, and refuses to merge two") {
  const TempDir dir;
  dir.write(kModel,
            file_of("{" + entry("a", "F32", {1}, 0, 4) + "," + entry("b", "F32", {1}, 4, 8) + "}",
                    raw<float>({1, 2})));
  const std::shared_ptr<Source> file = open_safetensors(dir.path());
  const auto source = renamed(file, [](const std::string& name) {
    return name == "b" ? std::optional<std::string>("model/b") : std::nullopt;
  });
  CHECK(source->names() == std::vector<std::string>{"model/b"});
  CHECK(read_box(*source, "model/b", Box::full({1})) == std::vector{2.0F});
  CHECK(source->bytes_read() == 4);
  check_mentions(
      message_of<InputError>([&] { renamed(file, [](const std::string&) { return "same"; }); }),
      {"both a and b"});
}

}  // namespace
}  // namespace trainer::weights
