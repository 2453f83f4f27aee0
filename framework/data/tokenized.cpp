#include "framework/data/tokenized.h"

#include <numeric>

#include <xxhash.h>

namespace trainer::data {
namespace {

int64_t tokens_in(std::span<const Example> examples) {
  return std::transform_reduce(examples.begin(), examples.end(), int64_t{0}, std::plus<>(),
                               [](const Example& example) { return example.tokens; });
}

}  // namespace

Tokenized Tokenized::slice(int64_t first, int64_t count) const {
  if (!examples) return {stream.slice(first, count)};
  const std::span all(*examples);
  const std::span part = all.subspan(first, count);
  return {stream.slice(tokens_in(all.first(first)), tokens_in(part)),
          std::vector(part.begin(), part.end())};
}

uint64_t Tokenized::probe() const {
  const uint64_t hash = stream.probe();
  return examples ? XXH64(examples->data(), std::span(*examples).size_bytes(), hash) : hash;
}

}  // namespace trainer::data
