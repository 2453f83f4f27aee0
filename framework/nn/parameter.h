#pragma once

#include "framework/tensor/autograd.h"
#include "framework/tensor/init_rule.h"
#include "framework/tensor/state.h"

namespace trainer::nn {

/// A tensor under the name and shape that Transformers gives it.
struct NamedTensor {
  std::string name;
  Shape shape;
  InitRule init;
};

/// The rows of a parameter that one rank owns.
struct Shard {
  int64_t first_row = 0;
  int64_t rows = 0;
  int replicas = 1;
  int replica = 0;
};

/// The form in which a weight is gathered and handed to kernels, when it is not a plain cast.
class WireFormat {
 public:
  virtual ~WireFormat() = default;

  virtual DType dtype() const = 0;
  /// Writes the master rows to `out`, and to `weight` whatever else reading them takes.
  virtual void encode(const Matrix& master, const Matrix& out, Weight& weight, bool training) = 0;
};

/// The description of a trained tensor, and later its storage. Several named tensors can be stacked
/// by rows into one parameter, so that one product serves them all.
class Parameter {
 public:
  enum class Precision : uint8_t { Activations, Full };

  Parameter(std::vector<NamedTensor> parts, Precision precision);

  const std::vector<NamedTensor>& parts() const { return parts_; }
  const Shape& shape() const { return weight.shape; }
  Shape shard_shape() const;
  /// The type in which kernels read it, when activations are `compute`.
  DType wire_dtype(DType compute) const;

  // This rank's F32 rows. The first call allocates them.
  const Tensor& master(Device& device);
  const Tensor& grad(Device& device);

  /// Lists each part's share of a tensor that is laid out like the master.
  void publish(const std::string& prefix, const std::function<Tensor()>& storage,
               std::vector<Piece>& pieces) const;

  Weight weight;
  Tensor encoded_shard;  ///< In the wire format, kept for a step so that it is encoded once.
  // Set by passes, while there is no storage.
  Shard shard;
  std::unique_ptr<WireFormat> wire_format;

 private:
  std::vector<NamedTensor> parts_;
  Precision precision_;
  Tensor master_, grad_;
};

}  // namespace trainer::nn
