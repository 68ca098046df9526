#pragma once

// A recipe as text.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace scoria::research {

constexpr const char *kRecipeFile = "train.cpp", *kProtocolFile = "protocol.json";

// What a round commits and may revert, by name: the recipe, the headers beside it that it includes, and the protocol.
using Files = std::map<std::string, std::string>;
bool is_experiment_file(std::string_view name);
Files without_unused_headers(Files files);
Files files_in(const Path& folder);
// For a user's folder. Turns `from` into `to`, but deletes nothing, and leaves a file that is neither. Gives the names
// of those.
std::vector<std::string> revert_files(const Path& folder, const Files& from, const Files& to);
// For a folder of our own.
void set_files(const Path& folder, const Files& files);

// In C++ tokens, so that comments, spacing and the lengths of names do not count.
int64_t code_size(std::string_view text);
// The tokens, less the default of each Hyper. It is equal for recipes that differ only in those.
std::string without_defaults(std::string_view text);
// Nothing if the text does not declare that Hyper. Of `sized(small, full)`, it replaces the one in use.
std::optional<std::string> with_default(std::string_view text, std::string_view name, std::string_view value,
                                        bool is_small_run);

}  // namespace scoria::research
