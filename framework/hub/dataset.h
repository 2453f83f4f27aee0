#pragma once

// Which files of a dataset on the hub a name stands for.

#include <span>
#include <string>
#include <vector>

#include "framework/data/formats/split_names.h"
#include "framework/hub/id.h"

namespace trainer::hub {

/// hf://datasets/OWNER/NAME[@REVISION][/GLOB]
struct DatasetName {
  HubId id;
  std::string glob;

  /// Throws an InputError if the text has another form.
  static DatasetName parse(std::string_view text);

  /// Those of a dataset's `files` that the glob matches or, without one, those of `split`. Throws
  /// an InputError if there are none, or if the split is there in several subsets or formats.
  std::vector<std::string> select(std::span<const std::string> files, data::Split split) const;
};

}  // namespace trainer::hub
