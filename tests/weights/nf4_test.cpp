#include "framework/weights/nf4.h"

#include <bit>
#include <cstring>

#include "framework/config/yaml.h"
#include "framework/weights/listed_source.h"
#include "kernels/cpu/backend.h"
#include "tests/support/support.h"
#include "tests/weights/fixtures.h"

namespace trainer::weights {
namespace {

using namespace testing;
using Values = std::vector<float>;

struct Held {
  Shape shape;
  Values values;
};

/// One fp32 matrix, named "w".
class OneMatrix final : public ListedSource<Held> {
 public:
  explicit OneMatrix(Held matrix) { entries_["w"] = std::move(matrix); }

  std::string description() const override { return "the matrix"; }
  int64_t bytes_read() const override { return 0; }
  void read(const std::string& name, const Box& box, DType /*dtype*/,
            std::span<std::byte> out) override {
    const Held& held = entry_of(name);
    for_each_run(Box::full(held.shape), box, [&](int64_t from, int64_t to, int64_t count) {
      std::memcpy(&out[4 * to], &held.values[from], 4 * count);
    });
  }
};

Values list_at(const config::Node& record, const char* key) {
  Values values;
  for (const config::Node& item : record.child(key)->items())
    values.push_back(static_cast<float>(item.number()));
  return values;
}

Values transposed(const Values& values, int64_t cols) {
  Values result;
  for (int64_t col = 0; col < cols; ++col) {
    for (int64_t at = col; at < std::ssize(values); at += cols) result.push_back(values[at]);
  }
  return result;
}

template <class T>
std::vector<T> part_of(const std::vector<T>& all, const Shape& shape, const Box& box) {
  std::vector<T> part(box.count());
  for_each_run(Box::full(shape), box, [&](int64_t from, int64_t to, int64_t count) {
    std::copy_n(&all[from], count, &part[to]);
  });
  return part;
}

std::vector<uint32_t> words_in(Source& source, const Box& box) {
  std::vector<uint32_t> words(box.count());
  source.read("w.nf4", box, DType::I32, std::as_writable_bytes(std::span(words)));
  return words;
}

void check_codes(const std::vector<uint32_t>& words, int64_t group, const config::Node& record) {
  Values codes;
  const Values scales = list_at(record, "scales");
  for (size_t first = 0; first < words.size(); first += kernels::nf4_words(group)) {
    CHECK(std::bit_cast<float>(words[first]) == scales.at(codes.size() / 64));
    for (int64_t i = 0; i < group; ++i)
      codes.push_back(static_cast<float>((words[first + 1 + i / 8] >> (4 * (i % 8 ^ 1))) & 15U));
  }
  CHECK(codes == list_at(record, "codes"));
}

void check_kernel(const std::vector<uint32_t>& words, const Nf4Matrix& matrix,
                  const Values& expected) {
  Device device(kernels::cpu::make_backend(2));
  const Tensor packed = device.empty(DType::I32, matrix.packed_shape());
  device.write(packed, words.data());
  const Shape shape{matrix.outputs(), matrix.inputs()};
  for (const int parts : {1, 3, 5}) {
    for (int part = 0; part < parts; ++part) {
      const Box box = shard(shape, 1, part, parts);
      const Tensor out = device.empty(DType::F32, box.extent);
      device.launch(
          kernels::Nf4Dequantize{packed.matrix(), out.matrix(), matrix.group(), box.offset[1]});
      CHECK(values_of(device, out) == part_of(expected, shape, box));
    }
  }
}

TEST_CASE("NF4's codes, scales and values are those of bitsandbytes, in whatever boxes") {
  const config::Node file =
      config::parse_json(read_file(TRAINER_SOURCE_DIR "/tests/weights/nf4.json"), "nf4.json");
  REQUIRE(file.child("matrices")->items().size() == 3);
  for (const config::Node& record : file.child("matrices")->items()) {
    const int64_t rows = record.find("shape.0")->integer();
    const int64_t cols = record.find("shape.1")->integer();
    for (const bool input_major : {false, true}) {
      INFO(rows, " x ", cols, input_major ? ", stored as its transpose" : "");
      const auto as_stored = [&](const char* key) {
        return input_major ? transposed(list_at(record, key), cols) : list_at(record, key);
      };
      const Nf4Matrix matrix{"w", input_major ? Shape{cols, rows} : Shape{rows, cols}, input_major};
      const std::shared_ptr<Source> packed =
          quantized(std::make_shared<OneMatrix>(Held{matrix.shape, as_stored("weight")}), {matrix});
      const std::vector<uint32_t> words = words_in(*packed, Box::full(matrix.packed_shape()));
      check_codes(words, matrix.group(), record);
      check_kernel(words, matrix, list_at(record, "values"));

      const auto plain = dequantized(packed, {matrix});
      for (int i = 0; i < 10; ++i) {
        const Box of_words = shard(matrix.packed_shape(), i / 5, i % 5, 5);
        CHECK(words_in(*packed, of_words) == part_of(words, matrix.packed_shape(), of_words));
        const Box box = shard(matrix.shape, i / 5, i % 5, 5);
        CHECK(read_box(*plain, "w", box) == part_of(as_stored("values"), matrix.shape, box));
      }
    }
  }
}

TEST_CASE("a matrix of another shape, or with a NaN, is not quantized") {
  const auto source = std::make_shared<OneMatrix>(Held{{1, 2}, {1, NAN}});
  const auto quantize = [&](const Shape& shape) {
    return message_of<InputError>([&] {
      words_in(*quantized(source, {{"w", shape, false}}), Box::full({1, 2}));
    });
  };
  check_mentions(quantize({2, 1}), {"w is [1, 2]", "[2, 1]"});
  check_mentions(quantize({1, 2}), {"w has", "not finite"});
}

}  // namespace
}  // namespace trainer::weights
