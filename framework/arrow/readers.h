#pragma once

#include "framework/data/formats/arrow_module.h"

namespace trainer::tables {

/// Parquet, or either of Arrow's IPC formats.
data::ReadMore open_columnar(const data::TableRequest& request);

/// CSV or TSV with a header. Every cell is a string, and lines are numbered as a spreadsheet's
/// rows.
data::ReadMore open_csv(const data::TableRequest& request);

}  // namespace trainer::tables
