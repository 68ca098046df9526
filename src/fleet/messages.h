#pragma once

// A child that may crash or hang tells its parent each thing as soon as it is known, as a JSON object on one line.

#include <string>
#include <vector>

#include "base/json.h"

namespace scoria::inline fleet {

void tell_parent(const char* key, const Json& value);

// Whatever else the child and its libraries have printed is left out.
std::vector<Json> messages_in(const std::string& output);

// What follows "error: " in the first line that begins so, to the end of the messages. Empty if there is none.
std::string error_in(const std::string& messages);

}  // namespace scoria::inline fleet
