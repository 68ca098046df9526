#include "base/module.h"

#include <dlfcn.h>

#include "base/error.h"

namespace scoria {

Module::Module(const Path& library) : handle_(::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail("cannot load a library: {}", ::dlerror());
}

void* Module::find(const std::string& symbol) const { return ::dlsym(handle_, symbol.c_str()); }

}  // namespace scoria
