#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/text.h"
#include "engine/device/cpu/cpu_device.h"
#include "engine/device/gpu/gpu_device.h"
#include "engine/device/world.h"

namespace scoria::inline device {
namespace {

// Those of the best one's vendor, less integrated ones beside discrete ones. Empty stands for the CPU.
std::vector<gpu::GpuInfo> visible_gpus(const std::string& name, const World& world) {
  if (name == "cpu") return {};
  if (name != "auto" && name != "hip" && name != "cuda")
    refuse("--device {}: with several ranks, expected auto, cpu, hip or cuda", name);
  const Vendor named = name == "hip" ? Vendor::amd : Vendor::nvidia;
  const gpu::Survey survey = name == "auto" ? gpu::survey_gpus() : gpu::survey_gpus({named});
  const gpu::GpuInfo* best = survey.best();
  if (best == nullptr && name != "auto") refuse("--device {}: {}", name, survey.obstacles.at(named));
  if (name == "auto") require_discrete_gpu(survey);
  for (const std::string& complaint : survey.complaints()) {
    if (world.local_rank() == 0) warn("{}\n--device chooses without this warning.", complaint);
  }
  std::vector<gpu::GpuInfo> gpus = survey.gpus;
  std::erase_if(gpus, [&](const gpu::GpuInfo& gpu) {
    return gpu.vendor != best->vendor || gpu.is_integrated != best->is_integrated;
  });
  return gpus;
}

// Plans are made for the device, and must fit each other.
void require_one_kind(World& world, const std::string& kind, const char* remedy) {
  const std::vector<std::string> kinds = world.all_gather(kind);
  for (int rank = 1; rank < world.size(); ++rank) {
    if (kinds[rank] != kinds[0])
      refuse("{} has {}, but {} has {}\n{}", world.names_of({0}), kinds[0], world.names_of({rank}), kinds[rank],
             remedy);
  }
}

void require_own_gpus(World& world, const gpu::GpuInfo& own) {
  const std::vector<std::string> addresses = world.all_gather(own.address);
  std::map<std::pair<int, std::string>, int> holders;
  for (int rank = 0; rank < world.size(); ++rank) {
    const auto [holder, is_new] = holders.try_emplace({world.host_number(rank), addresses[rank]}, rank);
    if (!is_new)
      refuse("{} would share the GPU at {}\nStart no more ranks on a host than it has GPUs, or use --device cpu.",
             world.names_of({holder->second, rank}), addresses[rank]);
  }
}

// The thread count shapes a plan, so all take the least.
int common_threads(World& world, int own) { return std::ranges::min(world.all_gather(own)); }

}  // namespace

std::unique_ptr<Device> open_rank_device(const std::string& name, int threads) {
  World& world = World::current();
  if (world.size() == 1) return open_device(name, threads);
  const std::vector<gpu::GpuInfo> gpus = visible_gpus(name, world);
  const gpu::GpuInfo* own = gpus.empty() ? nullptr : &gpus[world.local_rank() % gpus.size()];
  require_one_kind(world, own != nullptr ? "a " + own->architecture : "no GPU",
                   "Give all ranks GPUs of one kind, or use --device cpu.");
  if (own != nullptr) {
    require_own_gpus(world, *own);
    require_no_quarantine(*own);
    return gpu::make_device(*own, gpu::GpuOptions::from_environment(), &world);
  }
  const cpu::Isa isa = cpu::chosen_isa();
  require_one_kind(world, isa.name, "Set SCORIA_CPU_ISA to an instruction set that all hosts have.");
  return cpu::make_device(isa, common_threads(world, threads > 0 ? threads : std::max(world.own_cpus(), 1)), &world);
}

}  // namespace scoria::inline device
