#pragma once

// Reads the small files of /sys and /proc, where any may be absent, unreadable or odd.

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

#include "base/files.h"

namespace scoria::inline base {

// Without the white space and NULs round it. Empty if it cannot be read.
std::string system_text(const Path& file);
// The number that the file begins with.
std::optional<double> system_number(const Path& file);
// Lines of "name number" or "name: number". A "kB" after it is dropped, not applied.
std::map<std::string, uint64_t> system_fields(const Path& file);

// A copied tree, under SCORIA_SYSROOT, is judged by its modes alone, so that root sees in it what its users would.
// `wanted` has the bits for others, such as S_IROTH.
bool copy_forbids(const Path& file, mode_t wanted);

}  // namespace scoria::inline base
