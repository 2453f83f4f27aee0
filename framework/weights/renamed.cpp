#include "framework/weights/listed_source.h"
#include "framework/weights/pretrained.h"

namespace trainer::weights {
namespace {

using Rename = std::function<std::optional<std::string>(const std::string&)>;

struct Alias {
  std::string original;
  Shape shape;
};

class Renamed final : public ListedSource<Alias> {
 public:
  Renamed(std::shared_ptr<Source> source, const Rename& rename) : source_(std::move(source)) {
    for (const std::string& original : source_->names()) {
      const std::optional<std::string> name = rename(original);
      const std::optional<Shape> shape = source_->shape_of(original);
      if (!name || !shape) continue;
      const auto [entry, is_new] = entries_.emplace(*name, Alias{original, *shape});
      if (!is_new) {
        reject("{} has both {} and {}, which are the same weight; save it again with only one",
               source_->description(), entry->second.original, original);
      }
    }
  }

  void add_alias(const std::string& name, const std::string& alias) {
    entries_.emplace(alias, entry_of(name));
  }

  std::string description() const override { return source_->description(); }
  int64_t bytes_read() const override { return source_->bytes_read(); }
  DType dtype_of(const std::string& name) const override {
    return source_->dtype_of(entry_of(name).original);
  }
  void read(const std::string& name, const Box& box, DType dtype,
            std::span<std::byte> out) override {
    source_->read(entry_of(name).original, box, dtype, out);
  }

 private:
  std::shared_ptr<Source> source_;
};

}  // namespace

std::unique_ptr<Source> with_alias(std::shared_ptr<Source> source, const std::string& name,
                                   const std::string& alias) {
  auto both =
      std::make_unique<Renamed>(std::move(source), [](const std::string& same) { return same; });
  both->add_alias(name, alias);
  return both;
}

std::unique_ptr<Source> renamed(std::shared_ptr<Source> source, const Rename& rename) {
  return std::make_unique<Renamed>(std::move(source), rename);
}

}  // namespace trainer::weights
