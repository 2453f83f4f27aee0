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
  /// The tokens, or frames, of one sample.
  virtual int64_t seq_len() const = 0;

  /// The index of the sample that training draws after `position` others.
  virtual int64_t draw(int64_t position, bool shuffle, uint64_t seed) const {
    return Sampler{size(), shuffle, seed}.at(position);
  }

  /// How many terms this sample adds to the loss.
  virtual int64_t weight(int64_t index) const = 0;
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
  std::vector<std::string> notes;
  /// Each way in which release 0.1 misread this training data, which explains its other
  /// fingerprint.
  std::vector<std::string> misreadings;
  /// The ids that end the training records: the model has to be able to learn them.
  std::vector<int32_t> end_ids;
};

}  // namespace trainer::data
