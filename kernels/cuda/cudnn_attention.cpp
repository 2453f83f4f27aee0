// Attention as graphs of cuDNN's frontend. cuDNN is loaded on first use, so the module also runs on
// a machine that lacks it.

#include "kernels/cuda/cudnn_attention.h"

#include <map>
#include <stdexcept>

#include <cudnn_frontend.h>
#include <dlfcn.h>
#include <fmt/core.h>

// The frontend finds cuDNN's functions through this.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace trainer::kernels::cuda {
namespace {

namespace frontend = cudnn_frontend;
using frontend::graph::Graph;
using TensorSpec = frontend::graph::Tensor_attributes;

void require(frontend::error_t status, const char* action) {
  if (status.is_good()) return;
  throw std::runtime_error(fmt::format("cuDNN failed to {}: {}", action, status.get_message()));
}

void require(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(
      fmt::format("cuDNN failed to {}: {}", action, frontend::detail::get_error_string(status)));
}

struct DestroyHandle {
  void operator()(cudnnHandle_t handle) const {
    if (frontend::detail::destroy_handle(handle) == CUDNN_STATUS_SUCCESS) return;
    std::fputs("warning: cuDNN failed to release its handle\n", stderr);
  }
};

/// The ids of a graph's tensors. Each operand has one, and so have its offsets.
constexpr int64_t kLengthsId = 1;
int64_t id_of(int operand) { return 2 + 2 * operand; }
int64_t offsets_id_of(int operand) { return id_of(operand) + 1; }

/// The samples of a call's graph, and their length.
std::pair<int64_t, int64_t> extents_of(const Attention& call) {
  if (!call.cu_seqlens) return {call.batch, call.seq_len};
  return {CudnnPacking(call).sequences, round_up(call.limits.seq_len, 128)};
}

/// Describes a call's tensors to a graph, as [batch, head, position, feature].
class Builder {
 public:
  Builder(Graph& graph, const CudnnCall& call)
      : graph_(graph), call_(call.forward), operands_(call.operands()) {
    std::tie(batch_, length_) = extents_of(call_);
    graph.set_io_data_type(frontend::DataType_t::BFLOAT16)
        .set_intermediate_data_type(frontend::DataType_t::FLOAT)
        .set_compute_data_type(frontend::DataType_t::FLOAT);
  }

  void add_pass() const { operands_[kGradOut] ? add_backward() : add_forward(); }

 private:
  void add_forward() const {
    const auto [out, log_sum_exp] =
        graph_.sdpa(input(kQ), input(kK), input(kV),
                    masked(frontend::graph::SDPA_attributes().set_generate_stats(true)));
    describe(*out, kOut).set_output(true);
    describe(*log_sum_exp, kLogSumExp).set_output(true);
  }

  void add_backward() const {
    auto attributes = masked(frontend::graph::SDPA_backward_attributes());
    attributes.set_deterministic_algorithm(call_.choice.deterministic);
    if (call_.cu_seqlens)
      attributes.set_max_total_seq_len_q(call_.limits.rows)
          .set_max_total_seq_len_kv(call_.limits.rows);
    const auto [grad_q, grad_k, grad_v] =
        graph_.sdpa_backward(input(kQ), input(kK), input(kV), input(kOut), input(kGradOut),
                             input(kLogSumExp), attributes);
    describe(*grad_q, kGradQ).set_output(true);
    describe(*grad_k, kGradK).set_output(true);
    describe(*grad_v, kGradV).set_output(true);
  }

  std::shared_ptr<TensorSpec> integers(int64_t id, int64_t count, frontend::DataType_t type) const {
    return graph_.tensor(TensorSpec()
                             .set_uid(id)
                             .set_dim({count, 1, 1, 1})
                             .set_stride({1, 1, 1, 1})
                             .set_data_type(type));
  }

  TensorSpec& describe(TensorSpec& tensor, CudnnOperand operand) const {
    const Matrix& matrix = operands_.at(operand);
    const int64_t width = operand == kLogSumExp ? 1 : call_.head_dim;
    tensor.set_uid(id_of(operand))
        .set_dim({batch_, matrix.cols / width, length_, width})
        .set_stride({length_ * matrix.stride, width, matrix.stride, 1});
    if (operand == kLogSumExp) tensor.set_data_type(frontend::DataType_t::FLOAT);
    if (call_.cu_seqlens) {
      tensor.set_ragged_offset(
          integers(offsets_id_of(operand), batch_ + 1, frontend::DataType_t::INT64));
    } else if (operand == kLogSumExp) {
      tensor.set_stride({call_.heads * length_, length_, 1, 1});
    }
    return tensor;
  }

  std::shared_ptr<TensorSpec> input(CudnnOperand operand) const {
    TensorSpec tensor;
    return graph_.tensor(describe(tensor, operand));
  }

  template <class Attributes>
  Attributes masked(Attributes attributes) const {
    attributes.set_attn_scale(call_.scale).set_causal_mask(call_.causal);
    if (call_.window > 0 && call_.window < length_)
      attributes.set_diagonal_band_left_bound(static_cast<int>(call_.window));
    if (call_.cu_seqlens) {
      const auto lengths = integers(kLengthsId, batch_, frontend::DataType_t::INT32);
      attributes.set_padding_mask(true).set_seq_len_q(lengths).set_seq_len_kv(lengths);
    }
    return attributes;
  }

  Graph& graph_;
  const Attention& call_;
  std::array<Matrix, kCudnnOperands> operands_;
  int64_t batch_ = 0, length_ = 0;
};

int64_t workspace_of(const Graph& graph) {
  int64_t bytes = 0;
  require(graph.get_workspace_size(bytes), "size its workspace");
  return bytes;
}

std::unordered_map<int64_t, void*> pointers_of(const CudnnCall& call) {
  std::unordered_map<int64_t, void*> pointers;
  if (call.lengths) pointers[kLengthsId] = call.lengths;
  const auto operands = call.operands();
  for (int operand = 0; operand < kCudnnOperands && operands.at(operand); ++operand) {
    if (operand != kLogSumExp && !has_aligned_rows(operands.at(operand)))
      throw std::runtime_error("cuDNN needs 16-byte aligned rows");
    pointers[id_of(operand)] = operands.at(operand).data;
    if (call.offsets) {
      pointers[offsets_id_of(operand)] =
          call.offsets + operand * CudnnPacking(call.forward).offsets_stride();
    }
  }
  return pointers;
}

class LoadedCudnn final : public CudnnAttention {
 public:
  LoadedCudnn() {
    cudnnHandle_t handle = nullptr;
    require(frontend::detail::create_handle(&handle), "start");
    handle_.reset(handle);
  }

  void run(const CudnnCall& call, Queue queue, int64_t workspace_bytes) override {
    std::unordered_map<int64_t, void*> pointers = pointers_of(call);
    const Graph& graph = graph_for(call);
    if (const int64_t wanted = workspace_of(graph); wanted > workspace_bytes) {
      throw std::runtime_error(fmt::format("cuDNN wants {} bytes of workspace, and {} were planned",
                                           wanted, workspace_bytes));
    }
    require(frontend::detail::set_stream(handle_.get(), queue.stream), "take a stream");
    require(graph.execute(handle_.get(), pointers, queue.workspace), "run attention");
  }

 private:
  const Graph& graph_for(const CudnnCall& call) {
    const Attention& shape = call.forward;
    const auto [batch, length] = extents_of(shape);
    std::vector<int64_t> signature{batch,
                                   length,
                                   shape.limits.rows,
                                   shape.heads,
                                   shape.kv_heads,
                                   shape.head_dim,
                                   shape.window,
                                   shape.causal,
                                   bits_of(shape.scale),
                                   shape.choice.deterministic};
    for (const Matrix& matrix : call.operands()) signature.push_back(matrix.stride);
    std::unique_ptr<Graph>& cached = graphs_[signature];
    if (cached) return *cached;

    auto graph = std::make_unique<Graph>();
    Builder(*graph, call).add_pass();
    require(graph->build(handle_.get(), {frontend::HeurMode_t::A}), "find an attention kernel");
    cached = std::move(graph);
    return *cached;
  }

  std::unique_ptr<cudnnContext, DestroyHandle> handle_;
  std::map<std::vector<int64_t>, std::unique_ptr<Graph>> graphs_;
};

/// It stays loaded for good, as the module does.
void load_library() {
  frontend::cudnn_dlhandle = dlopen("libcudnn.so.9", RTLD_NOW);
  if (!frontend::cudnn_dlhandle)
    throw std::runtime_error(fmt::format("cuDNN does not load: {}", dlerror()));
}

}  // namespace

std::unique_ptr<CudnnAttention> load_cudnn() {
  load_library();
  return std::make_unique<LoadedCudnn>();
}

int64_t cudnn_workspace_on(std::string_view properties, int capability, const CudnnCall& call) {
  load_library();
  const auto gpu = std::make_shared<frontend::DeviceProperties>();
  require(gpu->deserialize({properties.begin(), properties.end()}), "read a GPU's properties");
  Graph graph;
  graph.set_device_properties(gpu).set_sm_version(capability);
  Builder(graph, call).add_pass();
  require(graph.build({frontend::HeurMode_t::A}), "find an attention kernel");
  return workspace_of(graph);
}

}  // namespace trainer::kernels::cuda
