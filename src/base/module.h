#pragma once

#include <string>

#include "base/files.h"

namespace scoria {

// A loaded shared library. It stays loaded until the program ends.
class Module {
 public:
  explicit Module(const Path& library);
  // Null if there is none.
  void* find(const std::string& symbol) const;

 private:
  void* handle_;
};

}  // namespace scoria
