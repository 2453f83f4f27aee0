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
  void all_gather(std::span<const Buffer> buffers) override {
    log_.enter(channel_, Operation::AllGather);
    real_->all_gather(buffers);
    log_.leave();
  }
  void reduce_scatter(std::span<const Buffer> buffers) override {
    log_.enter(channel_, Operation::ReduceScatter);
    real_->reduce_scatter(buffers);
    log_.leave();
  }
  void all_reduce(std::span<const Buffer> buffers, kernels::Reduction reduction) override {
    log_.enter(channel_, Operation::AllReduce);
    real_->all_reduce(buffers, reduction);
    log_.leave();
  }
  void exchange(int peer, const Buffer& outgoing, const Buffer& incoming) override {
    const int low = channel_.members[std::min(rank(), peer)];
    const int high = channel_.members[std::max(rank(), peer)];
    log_.enter({channel_.group, {low, high - low, 2}}, Operation::SendReceive);
    real_->exchange(peer, outgoing, incoming);
    log_.leave();
  }
  void all_to_all(std::span<const kernels::Message> outgoing,
                  std::span<const kernels::Message> incoming) override {
    log_.enter(channel_, Operation::AllToAll);
    real_->all_to_all(outgoing, incoming);
    log_.leave();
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

void CollectiveLog::enter(const Channel& channel, Operation operation) {
  {
    const std::lock_guard lock(mutex_);
    queued_.emplace_back(channel, operation);
  }
  queued_mark_ += queued_mark_ % 2;  // the last call may have thrown
  probe_.mark(++queued_mark_);
}

void CollectiveLog::leave() { probe_.mark(++queued_mark_); }

bool CollectiveLog::update() {
  const uint32_t mark = probe_.last_mark();
  if (mark == passed_mark_) return false;
  const std::lock_guard lock(mutex_);
  while (passed_mark_ != mark) {
    current_.reset();
    if (++passed_mark_ % 2 == 0) continue;
    const auto [channel, operation] = queued_.front();
    queued_.pop_front();
    current_ = Call{channel, operation, ++entered_[channel]};
  }
  return true;
}

bool CollectiveLog::has_entered(const Call& call) const {
  const auto count = entered_.find(call.channel);
  return count != entered_.end() && count->second >= call.number;
}

// Not by the operation: ranks that disagree about it are stuck too.
bool CollectiveLog::has_left(const Call& call) const {
  const bool inside =
      current_ && current_->channel == call.channel && current_->number == call.number;
  return has_entered(call) && !inside;
}

}  // namespace trainer::comm
