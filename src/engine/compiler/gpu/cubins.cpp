#include "engine/compiler/gpu/cubins.h"

#include <elf.h>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/hash.h"
#include "fleet/process.h"

namespace scoria::gpu {
namespace {

constexpr double kAssemblingSeconds = 900;

// These files end in the digest of what is before it. Readers of ELF ignore that.
void write_sealed(const Path& file, const std::string& bytes) { write_file(file, bytes + digest(bytes), false); }

std::optional<std::string> read_sealed(const Path& file) {
  if (std::error_code error; !std::filesystem::exists(file, error)) return std::nullopt;
  const std::string all = read_file(file);
  std::string bytes = all.substr(0, all.size() - std::min(all.size(), digest("").size()));
  return all.ends_with(digest(bytes)) ? std::optional(std::move(bytes)) : std::nullopt;
}

Path cubin_file(Path module, const Architecture& gpu) { return module.replace_extension(gpu.name + ".cubin"); }

}  // namespace

std::map<Path, Assembly> assemble(const std::set<Path>& modules, const Architecture& gpu, int jobs) {
  const std::optional<Path> ptxas =
      find_program("ptxas", {Path(environment_variable("CUDA_HOME").value_or("/usr/local/cuda")) / "bin"});
  if (!ptxas) return {};
  const Path folder = scoria_home() / "kernels/assembled";
  // A module is named by the digest of its bytes.
  const auto cached = [&, release = std::filesystem::file_size(*ptxas)](const Path& module, const char* extension) {
    return folder /
           (digest(fmt::format("{} {} {} {}", module.stem().string(), gpu.name, ptxas->string(), release)) + extension);
  };
  const TemporaryDirectory work(folder);
  std::map<Path, Assembly> result;
  std::vector<Path> missing;
  std::vector<Command> commands;
  for (const Path& module : modules) {
    // SCORIA_CXX may be a compiler that makes no PTX.
    if (read_file(module).starts_with(ELFMAG)) continue;
    const auto cubin = read_sealed(cached(module, ".cubin")), report = read_sealed(cached(module, ".txt"));
    if (cubin && report) {
      result[module] = {*cubin, *report};
    } else {
      missing.push_back(module);
      commands.push_back({{*ptxas, "-v", "--gpu-name", gpu.name + (gpu.has_warpgroups ? "a" : ""), "--output-file",
                           work / module.stem().string(), module}});
    }
  }
  const std::vector<ProcessResult> endings = run_processes(commands, kAssemblingSeconds, jobs);
  for (size_t i = 0; i < missing.size(); ++i) {
    const ProcessResult& ending = endings[i];
    if (!ending.succeeded()) fail("ptxas {}: {}", ending.ending(), ending.errors.substr(0, 2000));
    const Assembly& made =
        result[missing[i]] = {read_file(work / missing[i].stem().string()), ending.errors + ending.output};
    write_sealed(cached(missing[i], ".cubin"), made.cubin);
    write_sealed(cached(missing[i], ".txt"), made.report);
  }
  return result;
}

void add_cubins(std::set<Path> modules, const Architecture& gpu, int jobs) {
  std::erase_if(modules, [&](const Path& module) { return cubin_beside(module, gpu).has_value(); });
  std::map<Path, Assembly> assembled;
  try {
    assembled = assemble(modules, gpu, jobs);
  } catch (const Error& error) {
    warn("the driver will have to compile these kernels, since {}", error.what());
  }
  for (const auto& [module, assembly] : assembled) write_sealed(cubin_file(module, gpu), assembly.cubin);
}

std::optional<std::string> cubin_beside(const Path& module, const Architecture& gpu) {
  return read_sealed(cubin_file(module, gpu));
}

}  // namespace scoria::gpu
