#pragma once

#include "framework/data/dataset.h"

namespace trainer::data {

/// Some of another dataset's samples.
class Subset final : public Dataset {
 public:
  Subset(std::shared_ptr<const Dataset> source, std::vector<int64_t> indices)
      : source_(std::move(source)), indices_(std::move(indices)) {}

  int64_t size() const override { return std::ssize(indices_); }
  std::vector<Field> fields() const override { return source_->fields(); }
  int64_t seq_len() const override { return source_->seq_len(); }
  int64_t length(int64_t index) const override { return source_->length(indices_.at(index)); }
  bool is_packed() const override { return source_->is_packed(); }
  int64_t max_length() const override { return source_->max_length(); }
  double mean_length() const override { return source_->mean_length(); }
  uint64_t key(int64_t index) const override { return source_->key(indices_.at(index)); }
  int64_t weight(int64_t index) const override { return source_->weight(indices_.at(index)); }
  int64_t targets(int64_t index) const override { return source_->targets(indices_.at(index)); }
  void read(int64_t index, std::span<std::byte* const> out) const override {
    source_->read(indices_.at(index), out);
  }
  void read_padding(std::span<std::byte* const> out) const override { source_->read_padding(out); }

 private:
  std::shared_ptr<const Dataset> source_;
  std::vector<int64_t> indices_;
};

}  // namespace trainer::data
