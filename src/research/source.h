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

// What a round commits and may revert, by name: the recipe, the headers beside it, and the protocol.
using Files = std::map<std::string, std::string>;
bool is_experiment_file(std::string_view name);
Files files_in(const Path& folder);
// Turns the folder's `from` into `to`, but leaves a file that is neither. Gives the names of those.
std::vector<std::string> replace_files(const Path& folder, const Files& from, const Files& to);

// In C++ tokens, so that comments, spacing and the lengths of names do not count.
int64_t code_size(std::string_view text);
// The tokens, less the default of each Hyper. It is equal for recipes that differ only in those.
std::string without_defaults(std::string_view text);
// Nothing if the text does not declare that Hyper. Of `sized(small, full)`, it replaces the one in use.
std::optional<std::string> with_default(std::string_view text, std::string_view name, std::string_view value,
                                        bool is_small_run);

}  // namespace scoria::research
