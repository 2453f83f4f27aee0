#include "framework/weights/fallback.h"

#include "framework/weights/listed_source.h"

namespace trainer::weights {
namespace {

struct Held {
  Source* source;
  Shape shape;
};

class Fallback final : public ListedSource<Held> {
 public:
  Fallback(std::shared_ptr<Source> first, std::shared_ptr<Source> second)
      : first_(std::move(first)), second_(std::move(second)) {
    for (Source* source : {first_.get(), second_.get()}) {
      for (const std::string& name : source->names())
        entries_.emplace(name, Held{source, source->shape_of(name).value_or(Shape{})});
    }
  }

  std::string description() const override { return first_->description(); }
  int64_t bytes_read() const override { return first_->bytes_read() + second_->bytes_read(); }
  DType dtype_of(const std::string& name) const override {
    return entry_of(name).source->dtype_of(name);
  }
  void read(const std::string& name, const Box& box, DType dtype,
            std::span<std::byte> out) override {
    entry_of(name).source->read(name, box, dtype, out);
  }

 private:
  std::shared_ptr<Source> first_, second_;
};

}  // namespace

std::unique_ptr<Source> with_fallback(std::shared_ptr<Source> first,
                                      std::shared_ptr<Source> second) {
  return std::make_unique<Fallback>(std::move(first), std::move(second));
}

}  // namespace trainer::weights
