#pragma once

#include <memory>
#include <span>

#include "framework/data/sampler.h"
#include "framework/tensor/shape.h"
#include "kernels/api/dtype.h"

namespace trainer::data {

/// One named tensor of a sample.
struct Field {
  std::string name;
  DType dtype;
  Shape shape;
  /// The model reads it on the host, to choose shapes. A plan has no values for it.
  bool on_host = false;
};

/// Samples by index. `out` has one pointer per field, in order. Any thread may read.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  virtual std::vector<Field> fields() const = 0;
  /// The most tokens, or frames, that a sequence has.
  virtual int64_t seq_len() const = 0;
  /// Those of this sample, without padding.
  virtual int64_t length(int64_t /*index*/) const { return seq_len(); }

  /// Whether a micro-batch has its samples end to end. Their fields are then the I32 "tokens",
  /// "targets" and "positions", of which `read` writes `length` elements. A sample may be several
  /// sequences, each of which starts at position 0.
  virtual bool is_packed() const { return false; }
  /// The most that `length` may be.
  virtual int64_t max_length() const { return seq_len(); }
  virtual double mean_length() const { return static_cast<double>(max_length()); }
  /// A hash of the sample's contents, for an objective that has a reference.
  virtual uint64_t key(int64_t /*index*/) const { return 0; }

  /// The index of the sample that training draws after `position` others.
  virtual int64_t draw(int64_t position, bool shuffle, uint64_t seed) const {
    return Sampler{size(), shuffle, seed}.at(position);
  }

  /// How many terms this sample adds to the loss.
  virtual int64_t weight(int64_t index) const = 0;
  virtual int64_t targets(int64_t index) const { return weight(index); }
  virtual void read(int64_t index, std::span<std::byte* const> out) const = 0;
  /// Writes a sample of weight 0.
  virtual void read_padding(std::span<std::byte* const> out) const = 0;
};

struct Splits {
  std::shared_ptr<const Dataset> train;
  std::shared_ptr<const Dataset> validation;  ///< May be null.
  /// Changes when the training samples do, but not when their files move.
  std::string fingerprint;
  /// Lines for the log, such as how many records were truncated.
  std::vector<std::string> notes, warnings;
  /// Each way in which release 0.1 misread this training data, which explains its other
  /// fingerprint.
  std::vector<std::string> misreadings;
  /// The ids that end the training records: the model has to be able to learn them.
  std::vector<int32_t> end_ids;
};

}  // namespace trainer::data
