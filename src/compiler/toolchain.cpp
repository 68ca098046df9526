#include "compiler/toolchain.h"

#include "base/environment.h"
#include "base/error.h"

namespace scoria {

std::string toolchain_name() {
  return fmt::format("clang {} {}", __clang_major__, environment_variable("SCORIA_CXX").value_or(""));
}

Command module_build_command(const Path& source, const Path& library, const std::vector<std::string>& flags) {
  Command command{
      .arguments = {compiler_path(), "-std=c++20", "-shared", "-fPIC", "-fuse-ld=lld", "-fno-color-diagnostics"}};
  command.arguments.insert(command.arguments.end(), flags.begin(), flags.end());

  command.arguments.insert(command.arguments.end(), {"-o", library, source});
  return command;
}

}  // namespace scoria
