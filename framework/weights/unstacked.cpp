#include "framework/weights/unstacked.h"

#include "framework/weights/boxes.h"
#include "framework/weights/listed_source.h"

namespace trainer::weights {
namespace {

struct Entry {
  Shape shape;
  std::string stack;  ///< Empty for a tensor of the source's own.
  int64_t expert = 0, first_row = 0;
};

class Unstacked final : public ListedSource<Entry> {
 public:
  Unstacked(std::shared_ptr<Source> source, const std::vector<Stack>& stacks, int64_t experts)
      : source_(std::move(source)) {
    for (const std::string& name : source_->names())
      entries_[name].shape = source_->shape_of(name).value_or(Shape{});
    for (const Stack& stack : stacks) {
      if (entries_.contains(stack.name)) unstack(stack, experts);
    }
  }

  std::string description() const override { return source_->description(); }
  int64_t bytes_read() const override { return source_->bytes_read(); }
  DType dtype_of(const std::string& name) const override {
    const std::string& stack = entry_of(name).stack;
    return source_->dtype_of(stack.empty() ? name : stack);
  }

  void read(const std::string& name, const Box& box, DType dtype,
            std::span<std::byte> out) override {
    const Entry& entry = entry_of(name);
    if (entry.stack.empty()) return source_->read(name, box, dtype, out);
    check_read(name, entry.shape, box, dtype, out);
    source_->read(entry.stack,
                  {{entry.expert, entry.first_row + box.offset[0], box.offset[1]},
                   {1, box.extent[0], box.extent[1]}},
                  dtype, out);
  }

 private:
  void unstack(const Stack& stack, int64_t experts) {
    const Shape shape = entries_.extract(stack.name).mapped().shape;
    const int64_t each = std::ssize(stack.matrices) / experts;
    if (shape.size() != 3 || shape[0] != experts || shape[1] % each != 0) {
      reject("{}: {} has the shape {}, which is not that of {} experts; check config.json",
             description(), stack.name, to_string(shape), experts);
    }
    const int64_t rows = shape[1] / each;
    for (int64_t i = 0; i < std::ssize(stack.matrices); ++i) {
      const Entry entry{{rows, shape[2]}, stack.name, i / each, i % each * rows};
      if (entries_.emplace(stack.matrices[i], entry).second) continue;
      reject("{} has both {} and {}, which are the same weight; save it again with only one",
             description(), stack.name, stack.matrices[i]);
    }
  }

  std::shared_ptr<Source> source_;
};

}  // namespace

std::unique_ptr<Source> unstacked(std::shared_ptr<Source> source, const std::vector<Stack>& stacks,
                                  int64_t experts) {
  return std::make_unique<Unstacked>(std::move(source), stacks, experts);
}

}  // namespace trainer::weights
