#include "engine/compiler/toolchain.h"

#include <fmt/ranges.h>

#include <mutex>

#include "base/environment.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"

namespace scoria::inline compiler {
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

void add_included(const std::string& source, std::map<std::string, std::string>& headers) {
  constexpr std::string_view kInclude = "#include \"";
  for (const std::string& line : split(source, '\n')) {
    if (!line.starts_with(kInclude)) continue;
    const std::string name = line.substr(kInclude.size(), line.find('"', kInclude.size()) - kInclude.size());
    if (!headers.contains(name)) add_included(headers[name] = read_file(kernel_headers() / name), headers);
  }
}

// Of all that it includes, at any depth.
std::string digest_of_headers(const std::string& preamble) {
  static std::mutex mutex;
  static std::map<std::string, std::string> known;
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(preamble); found != known.end()) return found->second;
  if (std::error_code error; !std::filesystem::is_directory(kernel_headers(), error))
    fail("{} is missing; the installation is incomplete", kernel_headers().string());
  std::map<std::string, std::string> headers;
  add_included(preamble, headers);
  Digest all;
  for (const auto& [name, text] : headers) all.add(text);
  return known[preamble] = all.finish();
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

std::string kernel_preamble(const Target& target, std::string_view header) {
  if (!target.gpu) return "#include \"common/maths.h\"\n";
  return fmt::format("#include \"{}/{}.h\"\n#include \"{}{}\"\n", target.gpu->is_amd() ? "amd" : "nvidia",
                     target.gpu->family.name, header.find('/') == std::string_view::npos ? "common/" : "", header);
}

std::string kernel_definition(const KernelSource& kernel, const std::string& symbol) {
  if (kernel.is_persistent())
    return fmt::format("KERNEL_WITH_MAPS({}, {}, {}) {{\n{}}}\n", symbol, kernel.threads, kernel.tensor_maps.size(),
                       kernel.text);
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

std::string kernel_key(const KernelSource& kernel, const Target& target) {
  // The program is built with the clang that it later calls.
  return digest(fmt::format("clang {} {} {} {}", __clang_major__, fmt::join(kernel_flags(target), " "),
                            digest_of_headers(kernel_preamble(target, kernel.header)), kernel_definition(kernel, "")));
}

}  // namespace scoria::inline compiler
