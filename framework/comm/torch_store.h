#pragma once

#include "framework/comm/socket.h"

namespace trainer::comm {

/// A client of PyTorch's TCPStore, which torchrun's agent serves on MASTER_PORT.
class TorchStore {
 public:
  TorchStore(const std::string& host, int port, Deadline deadline);

  void set(std::string_view key, std::string_view value);
  /// A short value, if the key has one yet.
  std::optional<std::string> get(std::string_view key);

 private:
  bool has(std::string_view key);

  Socket socket_;
  Deadline deadline_;
};

}  // namespace trainer::comm
