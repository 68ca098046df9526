#include "base/module.h"

#include <dlfcn.h>

#include "base/environment.h"
#include "base/error.h"

namespace scoria::inline base {

Module::Module(const Path& library) : library_(library), handle_(::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail("cannot load a library: {}", ::dlerror());
}

Module Module::own_or_installed(const std::string& name) {
  const Path own = toolchain_directory() / "lib" / name;
  std::error_code error;
  return Module(std::filesystem::exists(own, error) ? own : Path(name));
}

bool Module::can_load(const Path& library) { return ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr; }

void* Module::require(const std::string& symbol) const {
  void* found = find(symbol);
  if (found == nullptr) fail("{} has no {}", library_.string(), symbol);
  return found;
}

void* Module::find(const std::string& symbol) const { return ::dlsym(handle_, symbol.c_str()); }

}  // namespace scoria::inline base
