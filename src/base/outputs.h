#pragma once

// A command replaces only what it wrote itself and what is unchanged since. So that users' folders need no bookkeeping
// files, SCORIA_HOME remembers the digest of each output, with its role. Losing that memory only makes commands refuse.

#include <functional>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace scoria::inline base {

// What --overwrite sets.
void allow_overwriting();
bool may_overwrite();

// `role` says what the file is and, where another could not make it again, what it came from: "export of /runs/a".
void remember_output(const Path& file, std::string_view role);
bool is_own_output(const Path& file, std::string_view role);

// For before any work. Unless overwriting is allowed, refuses a regular file that is one of `inputs`, or is not empty
// and is no such output.
void require_replaceable(const Path& file, std::string_view role, const std::vector<Path>& inputs = {});

// Refuses as require_replaceable does, or writes and remembers.
void write_output(const Path& file, std::string_view role, std::string_view contents);
// Where a rerun is the habit: `write` makes the file, and one that would have been refused is kept aside first.
void renew_output(const Path& file, std::string_view role, const std::function<void()>& write);

// Renames a file or folder to NAME.earlier-N, with the least N that is free, and gives that.
Path keep_aside(const Path& path);

}  // namespace scoria::inline base
