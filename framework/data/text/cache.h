#pragma once

#include "framework/data/options.h"
#include "framework/data/text/cache_entry.h"

namespace trainer::data {

/// Something that is made from text files.
struct Product {
  std::string
      kind;  ///< Such as "tokens": for the log, and the entry's extension (see cache_limit.cpp).
  std::string recipe;  ///< All that it depends on, but the files and data.fields.
  Make make;
};

/// The product's bytes, mapped from the cache, where one process makes them if they are not there
/// yet. Entries are named by content, so they serve a copy of the files too. `name` is the files',
/// for messages.
Bytes cached(const Product& product, std::span<const std::filesystem::path> files,
             const std::string& name, const Options& options);

}  // namespace trainer::data
