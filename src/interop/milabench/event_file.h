#pragma once

#include <string>

#include "base/files.h"
#include "base/json.h"

namespace scoria::milabench {

// Writes one of milabench's .data files. It begins with what is known before the process starts, so a file that has no
// more than that reads as truncated.
class EventFile {
 public:
  EventFile(Path path, const Json& config, const Json& meta) : path_(std::move(path)) {
    write_file(path_, line_of("config", config) + line_of("meta", meta), /*durable=*/false);
  }

  const Path& path() const { return path_; }
  void add(const char* event, const Json& data) const { append_to_file(path_, line_of(event, data)); }

 private:
  static std::string line_of(const std::string& event, const Json& data) {
    return to_text({{"event", event}, {"data", data}, {"pipe", event == "line" ? Json("stdout") : Json()}}) + "\n";
  }

  Path path_;
};

}  // namespace scoria::milabench
