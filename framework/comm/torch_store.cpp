#include "framework/comm/torch_store.h"

#include <cstdint>

namespace trainer::comm {
namespace {

// From torch/csrc/distributed/c10d/TCPStoreBackend.hpp, as of PyTorch 2.13.
enum class Query : uint8_t { Validate = 0, Set = 1, Get = 3, Check = 5 };
constexpr uint32_t kMagicNumber = 0x3C85F7CE;
constexpr char kReady = 0;

}  // namespace

TorchStore::TorchStore(const std::string& host, int port, Deadline deadline)
    : socket_(Socket::connect(host, port, deadline)), deadline_(deadline) {
  // In one write: the store hangs up if this query, unlike the others, comes in two pieces.
  socket_.write(std::string(as_text(Query::Validate)).append(as_text(kMagicNumber)), deadline_);
}

void TorchStore::set(std::string_view key, std::string_view value) {
  socket_.write(as_text(Query::Set), deadline_);
  socket_.write_text(key, deadline_);
  socket_.write_text(value, deadline_);
  // The store does not answer a Set.
  if (!has(key)) throw ConnectionError("the store did not keep a value");
}

bool TorchStore::has(std::string_view key) {
  constexpr uint64_t kKeys = 1;
  socket_.write(as_text(Query::Check), deadline_);
  socket_.write(as_text(kKeys), deadline_);
  socket_.write_text(key, deadline_);
  return socket_.read(1, deadline_)[0] == kReady;
}

std::optional<std::string> TorchStore::get(std::string_view key) {
  constexpr size_t kLongestValue = 256;
  if (!has(key)) return std::nullopt;
  socket_.write(as_text(Query::Get), deadline_);
  socket_.write_text(key, deadline_);
  return socket_.read_text(kLongestValue, deadline_);
}

}  // namespace trainer::comm
