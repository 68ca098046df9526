#include "engine/device/gpu/library_mark.h"

#include "base/environment.h"
#include "base/hash.h"
#include "base/host.h"
#include "fleet/system_files.h"

namespace scoria::gpu {
namespace {

constexpr const char* kMarksFolder = "library-trials";

// Nodes may share a home.
Path mark_file(const GemmLibrary& library, const GpuInfo& gpu) {
  return scoria_home() / kMarksFolder / digest(fmt::format("{} {} {}", host_name(), gpu.address, library.identity()));
}

std::string boot_mark() { return "boot " + system_text(system_root() / "proc/sys/kernel/random/boot_id"); }

}  // namespace

LibraryMark::LibraryMark(const GemmLibrary* library, const GpuInfo& gpu) {
  if (library == nullptr) return;
  file_ = mark_file(*library, gpu);
  make_directories(file_.parent_path());
  write_file(file_, boot_mark());
}

LibraryMark::~LibraryMark() {
  if (std::error_code error; !file_.empty()) std::filesystem::remove(file_, error);
}

std::set<std::string> drop_barred_libraries(GemmLibraries& libraries, const GpuInfo& gpu) {
  std::set<std::string> problems;
  std::erase_if(libraries, [&](const std::unique_ptr<GemmLibrary>& library) {
    const std::string mark = read_tail(mark_file(*library, gpu), 100);
    if (mark.empty() || mark == boot_mark()) return false;
    problems.insert(
        fmt::format("{} is dropped: its last trial never ended, and the machine has restarted since; delete "
                    "$SCORIA_HOME/{} to try it again",
                    library->name(), kMarksFolder));
    return true;
  });
  return problems;
}

}  // namespace scoria::gpu
