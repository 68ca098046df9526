#include "fleet/messages.h"

#include <sstream>

#include "base/console.h"

namespace scoria::inline fleet {

// A library may have left its own line open.
void tell_parent(const char* key, const Json& value) { print_result("\n" + to_text({{key, value}}) + "\n"); }

std::vector<Json> messages_in(const std::string& output) {
  std::vector<Json> messages;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    Json message = try_parse_json(line);
    if (message.is_object()) messages.push_back(std::move(message));
  }
  return messages;
}

std::string error_in(const std::string& messages) {
  constexpr std::string_view kLabel = "\nerror: ";
  const size_t start = ("\n" + messages).find(kLabel);
  return start == std::string::npos ? "" : messages.substr(start + kLabel.size() - 1, 600);
}

}  // namespace scoria::inline fleet
