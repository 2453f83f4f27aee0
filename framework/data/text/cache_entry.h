#pragma once

// A file of the cache: its bytes, and then a checksum of them all and of its name.

#include <filesystem>
#include <optional>

#include "framework/base/bytes.h"
#include "framework/io/work.h"

namespace trainer::data {

using Append = std::function<void(std::string_view)>;
using Make = std::function<void(const Append&)>;

enum class Readers : uint8_t { Owner, Everyone };

/// Everyone, only if any user may read all of these files and enter the folders above them.
Readers readers_of(std::span<const std::filesystem::path> files);

/// The entry's bytes, verified and mapped. If it is absent or corrupt, one process makes it while
/// the others wait. It is safe from eviction while the bytes are held. Failures to write are
/// system_errors.
Bytes find_or_make(std::filesystem::path entry, Readers readers, const Make& make,
                   const Work& work);

}  // namespace trainer::data
