#include "framework/comm/collective_watch.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/ranges.h>

#include "framework/base/log.h"
#include "framework/comm/mailbox.h"
#include "framework/comm/watchdog.h"

namespace trainer::comm {
namespace {

constexpr size_t kMaxNamedRanks = 8;

/// How long a rank is in a collective before it asks after the others.
int64_t ticks_before_asking(double timeout_seconds) {
  return std::llround(std::clamp(timeout_seconds / 10, kTick.count(), 10.0) / kTick.count());
}

std::string describe(const Call& call) {
  constexpr std::array kNames{"an all-gather", "a reduce-scatter", "an all-reduce",
                              "a send/receive", "an all-to-all"};
  const Members& members = call.channel.members;
  const int last = members[members.size - 1];
  const std::string ranks =
      members.size == 2 ? fmt::format("{} and {}", members.first, last)
      : members.stride == 1
          ? fmt::format("{} to {}", members.first, last)
          : fmt::format("{} to {} in steps of {}", members.first, last, members.stride);
  return fmt::format("{} of ranks {} (their call {})",
                     kNames.at(static_cast<size_t>(call.operation)), ranks, call.number);
}

std::string describe(int rank, const HostName& host) {
  return fmt::format("rank {} on {}", rank, host.data());
}

std::string describe(const std::map<int, HostName>& ranks) {
  std::vector<std::string> names;
  for (const auto& [rank, host] : ranks) {
    if (names.size() < kMaxNamedRanks) names.push_back(describe(rank, host));
  }
  if (ranks.size() > names.size())
    names.push_back(fmt::format("{} more", ranks.size() - names.size()));
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

CollectiveWatch::CollectiveWatch(const World& world, kernels::CommunicationProbe& probe)
    : world_(world), probe_(probe), log_(probe), mailbox_(world.open_mailbox()) {
  thread_ = start_ticking([this](bool ending) {
    try {
      if (!ending) tick();
    } catch (const std::exception& error) {
      world_.fail(fmt::format("{} cannot watch its collectives: {}", describe(world_.rank(), host_),
                              error.what()));
    }
    return !ending;
  });
}

CollectiveWatch::~CollectiveWatch() {
  if (std::uncaught_exceptions() > 0) return;  // the other ranks may never come here
  try {
    world_.barrier();  // until then, one of them may need this rank's answers
    thread_ = {};
    mailbox_->drain(sizeof(Message));
  } catch (const std::exception& error) {
    logging::warn(error.what());
  }
}

void CollectiveWatch::tick() {
  still_ticks_ = log_.update() ? 0 : still_ticks_ + 1;
  const std::optional<Call> call = log_.current();
  if (const auto failure = probe_.failure()) {
    world_.fail(fmt::format("{}{}: {}", describe(world_.rank(), host_),
                            call ? ", in " + describe(*call) : "", *failure));
  }
  if (call && still_ticks_ == ticks_before_asking(world_.timeout_seconds()))
    post(call->channel.members.first, News::Stuck, *call);
  Message message{};
  while (const auto from = mailbox_->take(std::as_writable_bytes(std::span(&message, 1))))
    receive(*from, message);
  answer_questions();
  judge_inquiries();
}

void CollectiveWatch::post(int to, News news, const Call& call) {
  const Message message{call, news, host_};
  mailbox_->post(to, std::as_bytes(std::span(&message, 1)));
}

void CollectiveWatch::receive(int from, const Message& message) {
  const Call& call = message.call;
  switch (message.news) {
    case News::Stuck:
      if (!inquiries_.try_emplace(call).second) break;
      for (int member = 0; member < call.channel.members.size; ++member)
        post(call.channel.members[member], News::Question, call);
      break;
    case News::Question:
      owed_.emplace(call, News::Entered);
      break;
    case News::Entered:
      ++inquiries_.at(call).entered;
      inquiries_.at(call).inside.emplace(from, message.host);
      break;
    case News::Left:
      inquiries_.at(call).inside.erase(from);
      break;
  }
}

void CollectiveWatch::answer_questions() {
  for (auto& [call, answer] : owed_) {
    if (answer == News::Entered && log_.has_entered(call))
      post(call.channel.members.first, std::exchange(answer, News::Left), call);
    if (log_.has_left(call)) post(call.channel.members.first, News::Left, call);
  }
  std::erase_if(owed_, [&](const auto& question) { return log_.has_left(question.first); });
}

void CollectiveWatch::judge_inquiries() {
  std::erase_if(inquiries_, [](const auto& entry) {
    const auto& [call, inquiry] = entry;
    return inquiry.entered == call.channel.members.size && inquiry.inside.empty();
  });
  for (auto& [call, inquiry] : inquiries_) {
    if (inquiry.entered < call.channel.members.size) continue;
    if (static_cast<double>(inquiry.ticks++) * kTick.count() < world_.timeout_seconds()) continue;
    world_.fail(fmt::format(
        "{} has not ended {} s (launcher.timeout) after every member entered it. Still in it: {}. "
        "A GPU or a link between them has probably failed (NCCL_DEBUG=WARN may say which)",
        describe(call), world_.timeout_seconds(), describe(inquiry.inside)));
  }
}

}  // namespace trainer::comm
