#include "train/bundle.h"

#include <link.h>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "engine/compiler/kernel_cache.h"
#include "fleet/process.h"

namespace scoria::inline train {
namespace {

namespace fs = std::filesystem;

// Those that came with the toolchain. The C library and GPU drivers belong to the machine.
std::vector<Path> own_libraries() {
  std::vector<Path> loaded;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* list) {
        static_cast<std::vector<Path>*>(list)->emplace_back(library->dlpi_name);
        return 0;
      },
      &loaded);
  const auto of_fmt =
      std::ranges::find_if(loaded, [](const Path& file) { return file.filename().string().starts_with("libfmt."); });
  const Path folder = of_fmt != loaded.end() ? fs::canonical(of_fmt->parent_path()) : Path();
  std::erase_if(loaded,
                [&](const Path& file) { return !file.is_absolute() || fs::canonical(file.parent_path()) != folder; });
  return loaded;
}

void copy_program(const Path& from, const Path& to) {
  // A bundle may be added to many times.
  if (std::error_code error; fs::last_write_time(to, error) == fs::last_write_time(from)) return;
  make_directories(to.parent_path());
  write_file(to, read_file(from), false);
  fs::permissions(to, fs::status(from).permissions());
  // The C++ library is nine tenths debugging information.
  if (const auto strip = find_program("llvm-strip", {toolchain_directory() / "bin"}))
    run_process({{*strip, "--strip-debug", to}}, 120);
  fs::last_write_time(to, fs::last_write_time(from));
}

}  // namespace

void write_bundle(const Path& folder, const std::vector<KernelSource>& kernels, const Target& target) {
  const Path cache = folder / "share/scoria" / bundled_kernels().filename();
  if (std::error_code error; fs::exists(folder, error) && !fs::is_empty(folder, error) && !fs::exists(cache, error))
    refuse("{}: it is not empty, and is no bundle; choose another folder", folder.string());
  make_directories(cache);
  copy_kernels(kernels, target, usable_cpus(), cache);
  copy_program(program_path(), folder / "bin/scoria");
  const Path recipes = share_directory() / "recipes";
  for (const auto& source : fs::recursive_directory_iterator(recipes)) {
    const Path built = source.path().lexically_relative(recipes).replace_extension(".so");
    if (fs::exists(module_directory() / built)) copy_program(module_directory() / built, folder / "lib/scoria" / built);
  }
  for (const Path& library : own_libraries()) copy_program(library, folder / "lib" / library.filename());
  fs::copy(share_directory(), folder / "share/scoria",
           fs::copy_options::recursive | fs::copy_options::overwrite_existing);
  uint64_t bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator(folder))
    bytes += entry.is_regular_file() ? entry.file_size() : 0;
  note("{}: a bundle of {}; run bin/scoria in it", folder.string(), format_bytes(bytes));
}

}  // namespace scoria::inline train
