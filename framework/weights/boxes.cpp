#include "framework/weights/boxes.h"

#include <algorithm>
#include <stdexcept>

#include <fmt/core.h>

namespace trainer::weights {

bool fits(const Box& box, const Shape& shape) {
  if (box.offset.size() != shape.size() || box.extent.size() != shape.size()) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (box.offset[axis] < 0 || box.extent[axis] < 0) return false;
    // An empty shard may start beyond the end.
    if (box.extent[axis] > 0 && box.extent[axis] > shape[axis] - box.offset[axis]) return false;
  }
  return true;
}

bool meet(const Box& a, const Box& b) {
  for (size_t axis = 0; axis < a.offset.size(); ++axis) {
    const int64_t end = std::min(a.offset[axis] + a.extent[axis], b.offset[axis] + b.extent[axis]);
    if (std::max(a.offset[axis], b.offset[axis]) >= end) return false;
  }
  return true;
}

void check_read(const std::string& name, const Shape& shape, const Box& box, DType dtype,
                std::span<std::byte> out) {
  if (fits(box, shape) && std::ssize(out) == box.count() * size_of(dtype)) return;
  throw std::logic_error(fmt::format("cannot read {} at {} of {} {} into {} bytes of {}",
                                     to_string(box.extent), to_string(box.offset), name,
                                     to_string(shape), out.size(), name_of(dtype)));
}

std::vector<float> read_floats(Source& source, const std::string& name, const Box& box) {
  std::vector<float> values(box.count());
  source.read(name, box, DType::F32, std::as_writable_bytes(std::span(values)));
  return values;
}

void for_each_chunk(const Box& box, int64_t limit,
                    const std::function<void(const Box&, int64_t)>& visit) {
  const int64_t total = box.count();
  if (total <= limit) {
    if (total > 0) visit(box, 0);
    return;
  }
  // A chunk is one index of the axes before `cut`, a range of `cut`, and all of the later axes.
  size_t cut = 0;
  int64_t slab = total / box.extent[0];
  while (slab > limit) slab /= box.extent[++cut];

  Box chunk = box;
  for (int64_t first = 0; first < total; first += chunk.count()) {
    int64_t rest = first / slab;
    for (size_t axis = cut + 1; axis-- > 0;) {
      const int64_t index = rest % box.extent[axis];
      rest /= box.extent[axis];
      chunk.offset[axis] = box.offset[axis] + index;
      chunk.extent[axis] = axis == cut ? std::min(limit / slab, box.extent[axis] - index) : 1;
    }
    visit(chunk, first);
  }
}

}  // namespace trainer::weights
