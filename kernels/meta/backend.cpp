#include "kernels/meta/backend.h"

#include <algorithm>
#include <array>

namespace trainer::kernels::meta {
namespace {

struct ClockEvent final : Event {
  ClockEvent(Stream stream, double time) : stream(stream), time(time) {}
  Stream stream;
  double time;
};

using Account = double Tally::*;

Account account_of(const Kernel& kernel) {
  const auto is = [&]<class... Calls>() { return (std::holds_alternative<Calls>(kernel) || ...); };
  if (is.operator()<Matmul, GroupedMatmul>()) return &Tally::matmul_seconds;
  if (is.operator()<Attention, AttentionBackward>()) return &Tally::attention_seconds;
  if (is.operator()<AdamW, SumSquares, NormScaledAdd>()) return &Tally::optimizer_seconds;
  return &Tally::other_seconds;
}

/// When each stream would be done with what it has been given.
class Clocks {
 public:
  Clocks(std::shared_ptr<Tally> tally, Speeds speeds)
      : tally_(std::move(tally)), speeds_(std::move(speeds)) {}

  Tally& tally() const { return *tally_; }
  const Speeds& speeds() const { return speeds_; }

  void run(Stream stream, double seconds, Account account) {
    ends_[stream] += seconds;
    if (stream == Stream::Compute) tally().*account += seconds;
  }
  void communicate(Stream stream, double bytes, double seconds) {
    tally().sent_bytes += bytes;
    run(stream, seconds, &Tally::communication_seconds);
    if (stream != Stream::Compute)
      run(Stream::Compute, speeds_.contention * seconds, &Tally::communication_seconds);
  }
  ClockEvent record(Stream stream) { return {stream, ends_[stream]}; }
  void wait(Stream stream, const ClockEvent& event) {
    run(stream, std::max(event.time - ends_[stream], 0.0),
        event.stream == Stream::Transfer ? &Tally::copy_seconds : &Tally::communication_seconds);
  }

 private:
  std::shared_ptr<Tally> tally_;
  Speeds speeds_;
  std::map<Stream, double> ends_;
};

/// Its calls cost nothing until a meta backend has connected it.
class ImaginedGroup final : public Collective {
 public:
  ImaginedGroup(const Members& members, Stream stream, std::shared_ptr<Clocks> clocks)
      : members_(members), stream_(stream), clocks_(std::move(clocks)) {}

  const Members& members() const { return members_; }
  int rank() const override { return members_.rank; }
  int size() const override { return members_.size; }
  Stream stream() const override { return stream_; }
  void all_gather(std::span<const Buffer> buffers) override { pass_around(buffers, 1); }
  void reduce_scatter(std::span<const Buffer> buffers) override { pass_around(buffers, 1); }
  void all_reduce(std::span<const Buffer> buffers, Reduction /*reduction*/) override {
    pass_around(buffers, 2);
  }
  void exchange(int peer, const Buffer& outgoing, const Buffer& incoming) override {
    all_to_all(std::array{Message{peer, outgoing}}, std::array{Message{peer, incoming}});
  }
  void all_to_all(std::span<const Message> outgoing, std::span<const Message> incoming) override {
    double bytes = 0;
    for (const Message& message : outgoing)
      bytes += message.peer == rank() ? 0 : bytes_of(message.buffer);
    const Speeds& speeds = clocks_->speeds();
    clocks_->communicate(stream_, bytes,
                         std::max(speeds.seconds_of_messages(members_, outgoing),
                                  speeds.seconds_of_messages(members_, incoming)));
  }

 private:
  void pass_around(std::span<const Buffer> buffers, int laps) {
    double bytes = 0;
    for (const Buffer& buffer : buffers) bytes += bytes_of(buffer);
    clocks_->communicate(stream_, laps * bytes * (size() - 1) / size(),
                         laps * clocks_->speeds().seconds_of_ring(members_, bytes));
  }

  Members members_;
  Stream stream_;
  std::shared_ptr<Clocks> clocks_;
};

class MetaBackend final : public Backend {
 public:
  MetaBackend(Target target, std::shared_ptr<Clocks> clocks)
      : info_{.target = target, .name = "meta", .has_memory = false, .segment_bytes = 1L << 50},
        clocks_(std::move(clocks)) {}

  const DeviceInfo& info() const override { return info_; }

  void* allocate(Space /*space*/, int64_t bytes) override {
    const uintptr_t address = next_address_;
    next_address_ += round_up(bytes, kAlignment);
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  void release(Space /*space*/, void* /*data*/, int64_t /*bytes*/) noexcept override {}

  void launch(const Kernel& kernel, void* /*workspace*/) override {
    clocks_->run(Stream::Compute, clocks_->speeds().seconds_of(kernel), account_of(kernel));
  }
  void copy(void* /*to*/, const void* /*from*/, int64_t bytes, Direction /*direction*/,
            Stream stream) override {
    clocks_->tally().copied_bytes += static_cast<double>(bytes);
    // The CPU copies on the thread that runs the kernels.
    clocks_->run(info_.target.kind == DeviceKind::Cpu ? Stream::Compute : stream,
                 clocks_->speeds().seconds_to_copy(static_cast<double>(bytes)),
                 &Tally::copy_seconds);
  }

  std::unique_ptr<Event> record(Stream stream) override {
    return std::make_unique<ClockEvent>(clocks_->record(stream));
  }
  void wait(Stream stream, const Event& event) override {
    clocks_->wait(stream, static_cast<const ClockEvent&>(event));
  }
  void synchronize(const Event& event) override {
    for (const Stream stream : {Stream::Compute, Stream::Communication, Stream::Transfer})
      wait(stream, event);
  }

  std::unique_ptr<Collective> connect(std::unique_ptr<Collective> host_group,
                                      Stream stream) override {
    const auto* imagined = dynamic_cast<const ImaginedGroup*>(host_group.get());
    return std::make_unique<ImaginedGroup>(
        imagined ? imagined->members() : Members{host_group->rank(), host_group->size(), 1}, stream,
        clocks_);
  }

 private:
  DeviceInfo info_;
  std::shared_ptr<Clocks> clocks_;
  uintptr_t next_address_ = uintptr_t{1} << 54;  // beyond any mapping, so a stray access faults
};

}  // namespace

void Tally::add(const Tally& other, double times) {
  for (const Account field :
       {&Tally::sent_bytes, &Tally::copied_bytes, &Tally::matmul_seconds, &Tally::attention_seconds,
        &Tally::optimizer_seconds, &Tally::other_seconds, &Tally::communication_seconds,
        &Tally::copy_seconds})
    this->*field += times * other.*field;
}

std::unique_ptr<Backend> make_backend(Target target, std::shared_ptr<Tally> tally, Speeds speeds) {
  return std::make_unique<MetaBackend>(
      target, std::make_shared<Clocks>(std::move(tally), std::move(speeds)));
}

std::unique_ptr<Collective> imagine_group(const Members& members) {
  return std::make_unique<ImaginedGroup>(
      members, Stream::Communication,
      std::make_shared<Clocks>(std::make_shared<Tally>(), Speeds{}));
}

}  // namespace trainer::kernels::meta
