#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "runtime/session.h"

namespace scoria {

using Metadata = std::map<std::string, std::string>;

// Atomically. Each slot is stored under its own name, and the metadata gains a checksum of the whole file.
void write_safetensors(const Path& path, Session& session, std::vector<Slot> slots, const Metadata& metadata);

class SafetensorsFile {
 public:
  // Refuses a file that is malformed or cut short, or that fails the checksum if it has one.
  explicit SafetensorsFile(const Path& path);

  const Metadata& metadata() const { return metadata_; }
  bool has_checksum() const;
  std::vector<std::string> names() const;
  // Converts between float types. Refuses a tensor that is missing or has another shape.
  void load(const Slot& slot, Session& session) const;

 private:
  struct Entry {
    std::string type;
    Dims shape;
    std::string_view bytes;
  };
  void read_header();
  void verify() const;

  Path path_;
  MappedFile file_;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
};

}  // namespace scoria
