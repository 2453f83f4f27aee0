#pragma once

#include <memory>

#include "framework/weights/boxes.h"
#include "framework/weights/listed_source.h"

namespace trainer::weights {

/// The tensor `original` of `source`, or what `compute` makes from that source.
struct DerivedTensor {
  Source* source;
  std::string original;
  Shape shape;
  DType dtype;
  std::function<void(Source& source, const Box& box, DType dtype, std::span<std::byte> out)>
      compute;
};

/// The tensors of `source` and those of `fallback` that it lacks, in a list that its maker changes.
class DerivedSource final : public ListedSource<DerivedTensor> {
 public:
  explicit DerivedSource(std::shared_ptr<Source> source, std::shared_ptr<Source> fallback = nullptr)
      : source_(std::move(source)), fallback_(std::move(fallback)) {
    list(*source_);
    if (fallback_) list(*fallback_);
  }

  using ListedSource::entry_of;
  std::map<std::string, DerivedTensor>& tensors() { return entries_; }

  std::string description() const override { return source_->description(); }
  DType dtype_of(const std::string& name) const override { return entry_of(name).dtype; }
  int64_t bytes_read() const override {
    return source_->bytes_read() + (fallback_ ? fallback_->bytes_read() : 0);
  }

  void read(const std::string& name, const Box& box, DType dtype,
            std::span<std::byte> out) override {
    const DerivedTensor& tensor = entry_of(name);
    if (!tensor.compute) return tensor.source->read(tensor.original, box, dtype, out);
    check_read(name, tensor.shape, box, dtype, out);
    tensor.compute(*tensor.source, box, dtype, out);
  }

 private:
  void list(Source& source) {
    for (const std::string& name : source.names()) {
      entries_.emplace(
          name, DerivedTensor{&source, name, source.shape_of(name).value(), source.dtype_of(name)});
    }
  }

  std::shared_ptr<Source> source_, fallback_;
};

}  // namespace trainer::weights
