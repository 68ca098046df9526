#include "engine/compiler/kernel_cache.h"

#include <algorithm>
#include <set>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/hash.h"

#include "engine/compiler/gpu/cubins.h"
#include "engine/compiler/gpu/instruction_sets.h"
#include "engine/compiler/toolchain.h"

namespace scoria::inline compiler {
namespace {

constexpr double kCompileSeconds = 900;
// Below this, another compiler process costs more to start than it saves.
constexpr size_t kFewestBytesInBatch = 4096;
// NVIDIA's driver compiles a whole module of PTX before any of its kernels can run, and a large tile takes it 0.3 s.
// AMD's only has to copy a code object.
constexpr int64_t kMostKernelsInPtx = 8, kMostKernelsInCodeObject = 64;

struct Batch {
  std::string source;
  std::vector<std::string> keys;
};

class Cache {
 public:
  Cache(Path folder, const Target& target) : folder_(std::move(folder)), extension_(kernel_extension(target)) {}

  // The library that an entry names, if both are whole.
  std::optional<Path> find(const std::string& key) {
    const Path entry = folder_ / key;
    if (!std::filesystem::exists(entry)) return std::nullopt;
    const std::string text = read_file(entry), name = text.substr(0, text.find(' '));
    Path library = folder_ / (name + extension_);
    const bool is_whole_entry = text == entry_text(key, name);
    if (is_whole_entry && !is_whole_.contains(name)) {
      is_whole_[name] = std::filesystem::exists(library) && digest(read_file(library)) == name;
    }
    if (is_whole_entry && is_whole_[name]) return library;
    if (!std::exchange(warned_, true))
      warn("{}: a cached kernel is damaged, so it is compiled again", folder_.string());
    return std::nullopt;
  }

  Path add(const std::string& library_bytes, const std::vector<std::string>& keys) {
    const std::string name = digest(library_bytes);
    Path library = folder_ / (name + extension_);
    write_file(library, library_bytes, false);
    for (const std::string& key : keys) write_file(folder_ / key, entry_text(key, name), false);
    return library;
  }

  const Path& folder() const { return folder_; }

 private:
  static std::string entry_text(const std::string& key, const std::string& library) {
    return library + " " + digest(key + library);
  }

  Path folder_;
  std::string extension_;
  std::map<std::string, bool> is_whole_;
  bool warned_ = false;
};

constexpr std::string_view kSymbolPrefix = "kernel_";
std::string symbol_for(const std::string& key) { return std::string(kSymbolPrefix) + key; }

using KernelsByKey = std::map<std::string, const KernelSource*>;

void add_to(Batch& batch, const std::string& key, const KernelSource& kernel) {
  batch.source += kernel_definition(kernel, symbol_for(key));
  batch.keys.push_back(key);
}

std::vector<Batch> cpu_batches(const KernelsByKey& missing, const Target& target, int jobs) {
  size_t bytes = 0;
  for (const auto& [key, kernel] : missing) bytes += kernel->text.size();
  std::vector<Batch> batches(std::min({static_cast<size_t>(jobs), missing.size(), bytes / kFewestBytesInBatch + 1}),
                             {kernel_preamble(target), {}});
  for (const auto& [key, kernel] : missing)
    add_to(*std::ranges::min_element(batches, {}, [](const Batch& batch) { return batch.source.size(); }), key,
           *kernel);
  return batches;
}

// A short text may call a long template, so these go by count. Each includes one header alone, so that a kernel cannot
// depend on a file that its key leaves out.
std::vector<Batch> gpu_batches(const KernelsByKey& missing, const Target& target, int jobs) {
  const int64_t most = std::min(ceil_div(std::ssize(missing), jobs),
                                target.gpu->is_amd() ? kMostKernelsInCodeObject : kMostKernelsInPtx);
  std::vector<Batch> batches;
  std::map<std::string_view, size_t> filling;  // By header.
  for (const auto& [key, kernel] : missing) {
    const auto [place, is_new] = filling.try_emplace(kernel->header);
    if (is_new || std::ssize(batches[place->second].keys) == most) {
      place->second = batches.size();
      batches.push_back({kernel_preamble(target, kernel->header), {}});
    }
    add_to(batches[place->second], key, *kernel);
  }
  return batches;
}

Path own_cache_folder() {
  const std::optional<std::string> compiler = environment_variable("SCORIA_CXX");
  return scoria_home() / (compiler ? "kernels/by-" + digest(*compiler) : "kernels");
}

CachedKernels find_or_compile_alike(const std::vector<KernelSource>& kernels, const Target& target, int jobs) {
  Cache cache(own_cache_folder(), target), bundled(bundled_kernels(), target);
  std::vector<std::string> keys;
  std::map<std::string, Path> libraries;
  KernelsByKey missing;
  for (const KernelSource& kernel : kernels) {
    const std::string& key = keys.emplace_back(kernel_key(kernel, target));
    if (libraries.contains(key) || missing.contains(key)) continue;
    std::optional<Path> library = bundled.find(key);
    if (!library) library = cache.find(key);
    if (library) {
      libraries[key] = *library;
    } else {
      missing[key] = &kernel;
    }
  }
  if (!missing.empty()) {
    const TemporaryDirectory work(cache.folder());
    const std::vector<Batch> batches = (target.gpu ? gpu_batches : cpu_batches)(missing, target, jobs);
    const auto file = [&](size_t batch, const char* extension) {
      return work / fmt::format("{}.{}", batch, extension);
    };
    std::vector<Command> compilers;
    for (size_t i = 0; i < batches.size(); ++i) {
      write_file(file(i, "cpp"), batches[i].source, false);
      compilers.push_back(kernel_build_command(target, file(i, "cpp"), file(i, "out")));
    }
    const std::vector<ProcessResult> results = run_processes(compilers, kCompileSeconds, jobs);
    for (size_t i = 0; i < batches.size(); ++i) {
      const ProcessResult& result = results[i];
      if (!result.succeeded() && result.errors.find("unsupported HIP gpu architecture") != std::string::npos)
        refuse("the compiler does not know the GPU {}; SCORIA_CXX can name a newer clang++", target.name);
      if (!result.succeeded())
        fail("cannot compile kernels: the compiler {}\n{}", result.ending(), result.errors.substr(0, 2000));
      const Path library = cache.add(read_file(file(i, "out")), batches[i].keys);
      for (const std::string& key : batches[i].keys) libraries[key] = library;
    }
  }
  CachedKernels result{.compiled = static_cast<int>(missing.size())};
  for (const std::string& key : keys) result.kernels.push_back({libraries[key], symbol_for(key)});
  return result;
}

}  // namespace

CachedKernels find_or_compile(const std::vector<KernelSource>& kernels, const Target& target, int jobs) {
  if (!target.gpu || kernels.empty()) return find_or_compile_alike(kernels, target, jobs);
  std::map<std::vector<std::string>, std::vector<size_t>> by_flags;
  for (size_t i = 0; i < kernels.size(); ++i) by_flags[gpu::target_for(kernels[i], target).compiler_flags].push_back(i);
  CachedKernels result{.kernels = std::vector<CachedKernel>(kernels.size())};
  for (const auto& [flags, numbers] : by_flags) {
    std::vector<KernelSource> alike;
    for (const size_t i : numbers) alike.push_back(kernels[i]);
    const CachedKernels found = find_or_compile_alike(alike, gpu::target_for(alike[0], target), jobs);
    result.compiled += found.compiled;
    for (size_t i = 0; i < numbers.size(); ++i) result.kernels[numbers[i]] = found.kernels[i];
  }
  return result;
}

Path bundled_kernels() { return share_directory() / "compiled"; }

void copy_kernels(const std::vector<KernelSource>& kernels, const Target& target, int jobs, const Path& folder) {
  std::map<Path, std::vector<std::string>> keys;
  for (const auto& [library, symbol] : find_or_compile(kernels, target, jobs).kernels)
    keys[library].push_back(symbol.substr(kSymbolPrefix.size()));
  std::set<Path> copies;
  for (const auto& [library, its_keys] : keys) copies.insert(Cache(folder, target).add(read_file(library), its_keys));
  if (target.gpu && !target.gpu->is_amd()) gpu::add_cubins(copies, *target.gpu, jobs);
}

}  // namespace scoria::inline compiler
