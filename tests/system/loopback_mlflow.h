#pragma once

#include <nlohmann/json_fwd.hpp>

#include "tests/system/loopback_hub.h"

namespace trainer::testing {

/// The part of MLflow's REST API that the trainer uses. Unlike the real one, it keeps a point that
/// it gets twice, so that tests see it.
class LoopbackMlflow {
 public:
  struct Stored {
    std::string experiment, status = "RUNNING";
    std::map<std::string, std::string> params, tags;
    std::map<std::string, std::vector<double>> steps, values;  ///< By metric.
    bool is_deleted = false;
  };

  LoopbackMlflow();

  const LoopbackServer& server() const { return server_; }
  std::vector<Stored> runs() const;
  void delete_run(size_t index);
  /// The next request that has `text` takes effect, but gets no answer.
  void lose_answer_to(const std::string& text);
  void set_down(bool is_down);

 private:
  std::string answer(const std::string& request);
  nlohmann::json serve(const std::string& target, const nlohmann::json& body);
  nlohmann::json describe(size_t index) const;
  static nlohmann::json log_batch(Stored& run, const nlohmann::json& body);

  mutable std::mutex mutex_;
  std::vector<std::string> experiments_{"Default"};
  std::vector<Stored> runs_;
  std::set<std::string> lost_;
  bool is_down_ = false;
  LoopbackServer server_;
};

/// All the bytes of an HTTP response.
std::string http_answer(int status, const std::string& body);

}  // namespace trainer::testing
