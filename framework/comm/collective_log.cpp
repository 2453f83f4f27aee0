#include "framework/comm/collective_log.h"

#include <algorithm>

namespace trainer::comm {

using kernels::Buffer;

class CollectiveLog::LoggedGroup final : public kernels::Collective {
 public:
  LoggedGroup(CollectiveLog& log, std::unique_ptr<Collective> real, const Channel& channel)
      : log_(log), real_(std::move(real)), channel_(channel) {}

  int rank() const override { return real_->rank(); }
  int size() const override { return real_->size(); }
  kernels::Stream stream() const override { return real_->stream(); }
  void all_gather(std::span<const Buffer> buffers) override {
    log_.enter(stream(), channel_, Operation::AllGather);
    real_->all_gather(buffers);
    log_.leave(stream());
  }
  void reduce_scatter(std::span<const Buffer> buffers) override {
    log_.enter(stream(), channel_, Operation::ReduceScatter);
    real_->reduce_scatter(buffers);
    log_.leave(stream());
  }
  void all_reduce(std::span<const Buffer> buffers, kernels::Reduction reduction) override {
    log_.enter(stream(), channel_, Operation::AllReduce);
    real_->all_reduce(buffers, reduction);
    log_.leave(stream());
  }
  void exchange(int peer, const Buffer& outgoing, const Buffer& incoming) override {
    const int low = channel_.members[std::min(rank(), peer)];
    const int high = channel_.members[std::max(rank(), peer)];
    log_.enter(stream(), {channel_.group, {low, high - low, 2}}, Operation::SendReceive);
    real_->exchange(peer, outgoing, incoming);
    log_.leave(stream());
  }
  void all_to_all(std::span<const kernels::Message> outgoing,
                  std::span<const kernels::Message> incoming) override {
    log_.enter(stream(), channel_, Operation::AllToAll);
    real_->all_to_all(outgoing, incoming);
    log_.leave(stream());
  }

 private:
  CollectiveLog& log_;
  std::unique_ptr<Collective> real_;
  Channel channel_;
};

std::unique_ptr<kernels::Collective> CollectiveLog::follow(
    std::unique_ptr<kernels::Collective> group, const Channel& channel) {
  return std::make_unique<LoggedGroup>(*this, std::move(group), channel);
}

void CollectiveLog::enter(kernels::Stream stream, const Channel& channel, Operation operation) {
  uint32_t& mark = queued_marks_[stream];
  mark += 1 + mark % 2;  // the last call may have thrown
  {
    const std::lock_guard lock(mutex_);
    queued_.push_back({{channel, operation}, stream, mark});
  }
  probe_.mark(stream, mark);
}

void CollectiveLog::leave(kernels::Stream stream) { probe_.mark(stream, ++queued_marks_[stream]); }

// NCCL starts the calls of all streams in the order in which they were queued, so one that its own
// stream has reached is not entered before those.
bool CollectiveLog::update() {
  const auto marks_past = [this](const Entry& entry) {
    return static_cast<int32_t>(probe_.last_mark(entry.stream) - entry.mark);
  };
  bool moved = false;
  const std::lock_guard lock(mutex_);
  for (; !queued_.empty() && marks_past(queued_.front()) >= 0; queued_.pop_front()) {
    Call& call = inside_.emplace_back(queued_.front()).call;
    call.number = ++entered_[call.channel];
    moved = true;
  }
  return std::erase_if(inside_, [&](const Entry& entry) { return marks_past(entry) > 0; }) > 0 ||
         moved;
}

std::optional<Call> CollectiveLog::current() const {
  return inside_.empty() ? std::nullopt : std::optional(inside_.front().call);
}

bool CollectiveLog::has_entered(const Call& call) const {
  const auto count = entered_.find(call.channel);
  return count != entered_.end() && count->second >= call.number;
}

// Not by the operation: ranks that disagree about it are stuck too.
bool CollectiveLog::has_left(const Call& call) const {
  return has_entered(call) && std::ranges::none_of(inside_, [&](const Entry& entry) {
           return entry.call.channel == call.channel && entry.call.number == call.number;
         });
}

}  // namespace trainer::comm
