#include "framework/comm/mailbox.h"

#include <thread>

namespace trainer::comm {

Mailbox::Mailbox(std::unique_ptr<Group> group)
    : group_(std::move(group)), posted_(group_->size()) {}

void Mailbox::post(int to, std::span<const std::byte> message) {
  group_->transport().send_detached(to, message);
  ++posted_[to];
}

std::optional<int> Mailbox::take(std::span<std::byte> message) {
  const std::optional<int> from = group_->transport().try_receive(message);
  if (from) {
    ++taken_;
  } else {
    group_->transport().reap_sends();
  }
  return from;
}

void Mailbox::drain(size_t message_bytes) {
  std::vector<int64_t> expected = posted_;
  group_->sum(expected);
  std::vector<std::byte> discarded(message_bytes);
  while (taken_ < expected[group_->rank()] || !group_->transport().reap_sends()) {
    if (!take(discarded)) std::this_thread::yield();
  }
}

}  // namespace trainer::comm
