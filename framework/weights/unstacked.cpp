#include "framework/weights/unstacked.h"

#include "framework/weights/derived_source.h"

namespace trainer::weights {
namespace {

/// The `rows` of one expert from `first_row`.
DerivedTensor matrix_in(DerivedTensor stack, int64_t expert, int64_t first_row, int64_t rows) {
  stack.shape = {rows, stack.shape[2]};
  stack.compute = [name = stack.original, expert, first_row](
                      Source& source, const Box& box, DType dtype, std::span<std::byte> out) {
    const Box in_stack{{expert, first_row + box.offset[0], box.offset[1]},
                       {1, box.extent[0], box.extent[1]}};
    source.read(name, in_stack, dtype, out);
  };
  return stack;
}

void unstack(DerivedSource& source, const Stack& stack, int64_t experts) {
  const DerivedTensor whole = source.tensors().extract(stack.name).mapped();
  const Shape& shape = whole.shape;
  const int64_t each = std::ssize(stack.matrices) / experts;
  if (shape.size() != 3 || shape[0] != experts || shape[1] % each != 0) {
    reject("{}: {} has the shape {}, which is not that of {} experts; check config.json",
           source.description(), stack.name, to_string(shape), experts);
  }
  const int64_t rows = shape[1] / each;
  for (int64_t i = 0; i < std::ssize(stack.matrices); ++i) {
    const DerivedTensor matrix = matrix_in(whole, i / each, i % each * rows, rows);
    if (source.tensors().emplace(stack.matrices[i], matrix).second) continue;
    reject("{} has both {} and {}, which are the same weight; save it again with only one",
           source.description(), stack.name, stack.matrices[i]);
  }
}

}  // namespace

std::unique_ptr<Source> unstacked(std::shared_ptr<Source> source, const std::vector<Stack>& stacks,
                                  int64_t experts) {
  auto result = std::make_unique<DerivedSource>(std::move(source));
  for (const Stack& stack : stacks) {
    if (result->shape_of(stack.name)) unstack(*result, stack, experts);
  }
  return result;
}

}  // namespace trainer::weights
