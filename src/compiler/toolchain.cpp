#include "compiler/toolchain.h"

#include <fmt/ranges.h>

#include <set>

#include "base/environment.h"
#include "base/error.h"
#include "base/hash.h"

namespace scoria {
namespace {

std::vector<std::string> kernel_flags(const Target& target) {
  // The source is already vectorized, and must keep IEEE arithmetic.
  std::vector<std::string> flags{"-w",
                                 "-fno-math-errno",
                                 "-fwrapv",
                                 "-fno-strict-aliasing",
                                 "-fno-exceptions",
                                 "-fno-vectorize",
                                 "-fno-slp-vectorize"};
  if (!target.gpu) flags.insert(flags.end(), {"-O2", "-fno-builtin", "-fno-unroll-loops", "-nostdlib", "-Wl,-z,defs"});
  flags.insert(flags.end(), target.compiler_flags.begin(), target.compiler_flags.end());
  return flags;
}

const std::string& digest_of_headers() {
  static const std::string result = [] {
    std::error_code error;
    const std::set<Path> files(std::filesystem::directory_iterator(kernel_headers(), error), {});
    if (error) fail("{}: {}; the installation is incomplete", kernel_headers().string(), error.message());
    Digest all;
    for (const Path& file : files) all.add(read_file(file));
    return all.finish();
  }();
  return result;
}

Command build_command(const Path& source, const Path& result, const std::vector<std::string>& flags) {
  Command command{.arguments = {compiler_path(), "-std=c++20", "-fno-color-diagnostics"}};
  command.arguments.insert(command.arguments.end(), flags.begin(), flags.end());
  command.arguments.insert(command.arguments.end(), {"-o", result, source});
  return command;
}

}  // namespace

Command module_build_command(const Path& source, const Path& library, const std::vector<std::string>& flags) {
  std::vector<std::string> all{"-shared", "-fPIC", "-fuse-ld=lld"};
  all.insert(all.end(), flags.begin(), flags.end());
  return build_command(source, library, all);
}

Path kernel_headers() { return share_directory() / "kernels"; }

std::string kernel_preamble(const Target& target) {
  if (!target.gpu) return "#include \"maths.h\"\n";
  return fmt::format("#include \"{}.h\"\n#include \"library.h\"\n", target.gpu->family.name);
}

std::string kernel_definition(const KernelSource& kernel, const std::string& symbol) {
  if (kernel.threads > 0)
    return fmt::format("KERNEL({}, {}, {}) {{\n{}}}\n", symbol, kernel.threads, kernel.waves, kernel.text);
  return fmt::format(
      "extern \"C\" void {}(void* const* operands, const int* constants, long begin, long end) {{\n{}}}\n", symbol,
      kernel.text);
}

Command kernel_build_command(const Target& target, const Path& source, const Path& result) {
  std::vector<std::string> flags = kernel_flags(target);
  flags.insert(flags.end(), {"-iquote", kernel_headers()});
  return target.gpu ? build_command(source, result, flags) : module_build_command(source, result, flags);
}

std::string kernel_extension(const Target& target) {
  return !target.gpu ? ".so" : target.gpu->is_amd() ? ".hsaco" : ".ptx";
}

std::string kernel_build_key(const Target& target) {
  // The program is built with the clang that it later calls.
  return digest(fmt::format("clang {} {} {} {} {}", __clang_major__, environment_variable("SCORIA_CXX").value_or(""),
                            fmt::join(kernel_flags(target), " "), kernel_preamble(target), digest_of_headers()));
}

}  // namespace scoria
