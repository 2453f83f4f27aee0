#include "framework/comm/gloo_mail.h"

#include <limits>

#include <gloo/common/error.h>

namespace trainer::comm {

// A receive on a closed connection throws at once. On an open one it stays posted, and no rank
// ever sends on this slot.
bool is_closed(gloo::transport::Context& context, int rank) {
  try {
    context.createUnboundBuffer(nullptr, 0)->recv(rank, std::numeric_limits<uint64_t>::max());
    return false;
  } catch (const gloo::IoException&) {
    return true;
  }
}

Outbox::Outbox(gloo::transport::Context& context)
    : context_(context), thread_([this] { reap(); }) {}

Outbox::~Outbox() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  if (!letters_.empty()) letters_.front().buffer->abortWaitSend();
  changed_.notify_all();
}

void Outbox::post(int to, uint64_t slot, std::span<const std::byte> bytes) {
  Letter letter{{bytes.begin(), bytes.end()}};
  letter.buffer = context_.createUnboundBuffer(letter.bytes.data(), letter.bytes.size());
  try {
    letter.buffer->send(to, slot);
  } catch (const gloo::IoException&) {
    return;  // the heartbeat reports that rank
  }
  const std::lock_guard lock(mutex_);
  letters_.push_back(std::move(letter));
  changed_.notify_all();
}

bool Outbox::wait_until_empty(std::chrono::duration<double> patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return letters_.empty(); });
}

void Outbox::reap() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return closing_ || !letters_.empty(); });
    if (closing_) return;
    gloo::transport::UnboundBuffer& buffer = *letters_.front().buffer;
    lock.unlock();
    try {
      buffer.waitSend(kForever);
    } catch (const gloo::IoException&) {  // NOLINT(bugprone-empty-catch): as in post
    }
    lock.lock();
    letters_.pop_front();
    changed_.notify_all();
  }
}

Listener::Listener(gloo::transport::Context& context, uint64_t slot, std::vector<int> senders,
                   size_t size, Deliver deliver)
    : context_(context),
      slot_(slot),
      senders_(std::move(senders)),
      bytes_(size),
      deliver_(std::move(deliver)),
      thread_([this] { listen(); }) {}

Listener::~Listener() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  if (buffer_) buffer_->abortWaitRecv();
}

void Listener::listen() {
  while (!senders_.empty()) {
    {
      const std::lock_guard lock(mutex_);
      if (closing_) return;
      buffer_ = context_.createUnboundBuffer(bytes_.data(), bytes_.size());
    }
    try {
      int from = 0;
      buffer_->recv(senders_, slot_);
      if (buffer_->waitRecv(&from, kForever)) deliver_(from, bytes_);
    } catch (const gloo::IoException&) {
      // A rank ended in the middle of its message, and Gloo does not say which.
      std::erase_if(senders_, [&](int rank) { return is_closed(context_, rank); });
    }
  }
}

}  // namespace trainer::comm
