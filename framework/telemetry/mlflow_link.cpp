#include "framework/telemetry/mlflow_link.h"

#include <fstream>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "framework/base/log.h"
#include "framework/checkpoint/store.h"
#include "framework/io/output_file.h"

namespace trainer::telemetry {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(MlflowLink, trainer_run_id, folder, key,
                                                experiment_name, experiment_id, run_id,
                                                abandoned_run_id, settings, settings_since)

namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kFileName = "mlflow.json";

MlflowLink read_link(const fs::path& folder) {
  try {
    std::ifstream file(folder / kFileName);
    return json::parse(file).get<MlflowLink>();
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace

MlflowLink MlflowLink::open(const fs::path& folder, const std::string& trainer_run_id) {
  MlflowLink link = read_link(folder);
  std::error_code absent;
  const bool is_copy = !link.folder.empty() && !fs::equivalent(link.folder, folder, absent) &&
                       read_link(link.folder).key == link.key;
  if (is_copy) {
    link = {.key = checkpoint::new_id()};
  } else if (link.key.empty() || link.trainer_run_id != trainer_run_id) {
    link = {.key = trainer_run_id.empty() ? checkpoint::new_id() : trainer_run_id,
            .abandoned_run_id = link.run_id};
  }
  link.trainer_run_id = trainer_run_id;
  link.folder = folder;
  return link;
}

void MlflowLink::store() const {
  try {
    replace_file(fs::path(folder) / kFileName,
                 json(*this).dump(2, ' ', false, json::error_handler_t::replace) + "\n");
  } catch (const std::system_error& error) {
    logging::debug(fmt::format("{} is not up to date: {}", kFileName, error.what()));
  }
}

}  // namespace trainer::telemetry
