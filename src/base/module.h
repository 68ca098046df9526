#pragma once

#include <string>

#include "base/files.h"

namespace scoria::inline base {

// A loaded shared library. It stays loaded until the program ends.
class Module {
 public:
  explicit Module(const Path& library);
  // The library that came with the program, or else the machine's of that name.
  static Module own_or_installed(const std::string& name);
  static bool can_load(const Path& library);

  // Null if there is none.
  void* find(const std::string& symbol) const;
  // Fails if there is none.
  template <class Function>
  void bind(Function*& function, const std::string& symbol) const {
    function = reinterpret_cast<Function*>(require(symbol));
  }

 private:
  void* require(const std::string& symbol) const;

  Path library_;
  void* handle_;
};

}  // namespace scoria::inline base
