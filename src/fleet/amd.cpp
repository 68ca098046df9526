// Finds AMD's GPUs in KFD's topology and among the DRM cards.
#include "fleet/amd.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"

namespace scoria::inline fleet {
namespace {

using Fields = std::map<std::string, uint64_t>;

constexpr int kMi300a = 0x74a0;
constexpr uint64_t kXgmi = 11;

struct Model {
  int first_id, last_id;
  const char *arch, *product;
};
// For kernels that give no target or no name.
constexpr Model kModels[] = {
    {0x6860, 0x687f, "gfx900", "Vega 10"},         {0x66a0, 0x66af, "gfx906", "Vega 20"},
    {0x738c, 0x738c, "gfx908", "Instinct MI100"},  {0x7408, 0x740c, "gfx90a", "Instinct MI250"},
    {0x740f, 0x740f, "gfx90a", "Instinct MI210"},  {kMi300a, kMi300a, "gfx942", "Instinct MI300A"},
    {0x74a1, 0x74a1, "gfx942", "Instinct MI300X"}, {0x74a2, 0x74a2, "gfx942", "Instinct MI308X"},
    {0x73bf, 0x73bf, "gfx1030", "Navi 21"},        {0x744c, 0x744c, "gfx1100", "Navi 31"},
    {0x7550, 0x7551, "gfx1201", "Navi 48"}};

std::string uevent_field(const Path& device, const std::string& name) {
  for (const std::string& line : split(system_text(device / "uevent"), '\n')) {
    if (line.starts_with(name + "=")) return line.substr(name.size() + 1);
  }
  return "";
}

std::string pci_address(uint64_t domain, uint64_t location) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{}", domain, location >> 8 & 0xff, location >> 3 & 0x1f, location & 7);
}

bool is_apu_target(const std::string& arch) {
  static const std::set<std::string> kTargets{"gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1103"};
  return kTargets.contains(arch) || arch.starts_with("gfx115");
}

void add_card_facts(Gpu& gpu) {
  if (amd_cards().contains(gpu.address)) {
    const Path& card = amd_cards().at(gpu.address);
    const std::string ids = uevent_field(card, "PCI_ID");
    if (gpu.device_id == 0) gpu.device_id = static_cast<int>(system_number(card / "device").value_or(0));
    if (gpu.device_id == 0) gpu.device_id = whole_number<int>(ids.substr(ids.find(':') + 1), 16).value_or(0);
    gpu.product = system_text(card / "product_name");
    gpu.vram_bytes = static_cast<uint64_t>(system_number(card / "mem_info_vram_total").value_or(0));
    gpu.compute_partition = system_text(card / "current_compute_partition");
    gpu.memory_partition = system_text(card / "current_memory_partition");
    gpu.cpus = parse_cpu_list(system_text(card / "local_cpulist"));
    if (const double node = system_number(card / "numa_node").value_or(-1); node >= 0)
      gpu.numa_node = static_cast<int>(node);
    // An integrated GPU's bank is the system memory that it may borrow.
    gpu.is_integrated |= gpu.memory_bytes > 0 && gpu.uuid == "GPU-XX" && gpu.memory_bytes != gpu.vram_bytes &&
                         system_number(card / "mem_info_gtt_total") == gpu.memory_bytes;
  }
  for (const Model& model : kModels) {
    if (gpu.device_id < model.first_id || gpu.device_id > model.last_id) continue;
    if (gpu.arch.empty()) gpu.arch = model.arch;
    if (gpu.product.empty()) gpu.product = model.product;
  }
  gpu.is_integrated |= is_apu_target(gpu.arch) || gpu.device_id == kMi300a;
  if (gpu.memory_bytes == 0 && gpu.partition < 0) gpu.memory_bytes = gpu.vram_bytes;
  if (gpu.cpus.empty())
    gpu.cpus = parse_cpu_list(
        system_text(system_root() / fmt::format("sys/devices/system/node/node{}/cpulist", gpu.numa_node)));
}

Gpu gpu_of_node(int number, const Path& node, Fields& fields) {
  Gpu gpu{.key = pci_address(fields["domain"], fields["location_id"]), .hive = fields["hive_id"], .node = number};
  // A partition has its number in place of the PCI function. A virtual function has a card of its own.
  gpu.address = amd_cards().contains(gpu.key) ? gpu.key : pci_address(fields["domain"], fields["location_id"] & ~7UL);
  gpu.uuid = fields["unique_id"] != 0 ? fmt::format("GPU-{:016x}", fields["unique_id"]) : "GPU-XX";
  if (const uint64_t version = fields["gfx_target_version"]; version != 0)
    gpu.arch = gfx_name(version / 10000, version / 100 % 100, version % 100);
  gpu.device_id = static_cast<int>(fields["device_id"]);
  if (fields["simd_per_cu"] > 0) gpu.compute_units = static_cast<int>(fields["simd_count"] / fields["simd_per_cu"]);
  gpu.is_integrated = fields["cpu_cores_count"] > 0;
  gpu.minor = static_cast<int>(fields["drm_render_minor"]);
  gpu.file = device_file(gpu.file_name());
  for (const auto& [index, folder] : numbered_entries(node / "mem_banks")) {
    Fields bank = system_fields(folder / "properties");
    if (bank["heap_type"] <= 2) gpu.memory_bytes += bank["size_in_bytes"];
  }
  return gpu;
}

// A link to a node that cannot be read is left out.
void add_links(Gpu& gpu, const Path& node, const std::map<uint64_t, std::string>& keys,
               const std::set<uint64_t>& cpus) {
  uint64_t nearest = UINT64_MAX;
  for (const char* kind : {"io_links", "p2p_links"}) {
    for (const auto& [index, folder] : numbered_entries(node / kind)) {
      Fields link = system_fields(folder / "properties");
      if (!link.contains("node_to")) continue;
      const uint64_t other = link["node_to"];
      if (keys.contains(other))
        gpu.links.emplace(keys.at(other), GpuLink{link["type"] == kXgmi, static_cast<int>(link["weight"])});
      if (cpus.contains(other) && link["weight"] < nearest) {
        nearest = link["weight"];
        gpu.numa_node = static_cast<int>(other);
      }
    }
  }
}

void number_partitions(std::vector<Gpu>& gpus) {
  std::set<std::string> divided;
  for (const Gpu& gpu : gpus) {
    const bool has_card = amd_cards().contains(gpu.address);
    const std::string mode = has_card ? system_text(amd_cards().at(gpu.address) / "current_compute_partition") : "";
    if (!gpu.key.starts_with(gpu.address) || (mode.ends_with("PX") && mode != "SPX")) divided.insert(gpu.address);
  }
  for (Gpu& gpu : gpus) {
    if (divided.contains(gpu.address)) gpu.partition = gpu.key[gpu.address.size() - 1] - '0';
  }
}

}  // namespace

std::string gfx_name(uint64_t major, uint64_t minor, uint64_t step) {
  return fmt::format("gfx{}{:x}{:x}", major, minor, step);
}

const std::map<std::string, Path>& amd_cards() {
  static const std::map<std::string, Path> kCards = [] {
    std::map<std::string, Path> cards;
    for (const Path& device : pci_gpus_of(Vendor::amd)) cards[device.filename()] = device;
    for (const char* prefix : {"card", "renderD"}) {
      for (const auto& [number, entry] : numbered_entries(system_root() / "sys/class/drm", prefix)) {
        const std::string address = uevent_field(entry / "device", "PCI_SLOT_NAME");
        if (!address.empty() && uevent_field(entry / "device", "PCI_ID").starts_with("1002:"))
          cards[address] = entry / "device";
      }
    }
    return cards;
  }();
  return kCards;
}

bool has_discrete_amd_gpu() {
  // The kernel's table has all of AMD's cards since 2012 in this range, and no processor's graphics.
  const auto is_of_card = [](int id) { return id >= 0x6600 && id < 0x8000; };
  Machine machine;
  const std::vector<Gpu> gpus = read_amd_gpus(machine);
  // Where the nodes are unreadable, the cards are not among those.
  return std::ranges::any_of(
             gpus,
             [&](const Gpu& gpu) { return gpu.device_id != 0 ? is_of_card(gpu.device_id) : !gpu.is_integrated; }) ||
         std::ranges::any_of(amd_cards(), [&](const auto& card) {
           return is_of_card(static_cast<int>(system_number(card.second / "device").value_or(0)));
         });
}

std::vector<Gpu> read_amd_gpus(Machine& machine) {
  const std::map<int, Path> nodes = numbered_entries(system_root() / "sys/class/kfd/kfd/topology/nodes");
  machine.has_topology = !nodes.empty();
  std::vector<Gpu> gpus;
  std::map<uint64_t, std::string> keys;
  std::set<uint64_t> cpu_nodes;
  int open_nodes = 0;
  for (const auto& [number, node] : nodes) {
    Fields fields = system_fields(node / "properties");
    const bool is_readable = !fields.empty();
    machine.unreadable_nodes += is_readable ? 0 : 1;
    if (fields["cpu_cores_count"] > 0) cpu_nodes.insert(number);
    if (fields["simd_count"] == 0) {
      open_nodes += is_readable ? 1 : 0;
      continue;
    }
    Gpu gpu = gpu_of_node(number, node, fields);
    if (gpu.file.access != DeviceFile::Access::missing) gpu.runtime_node = open_nodes++;
    // Two nodes at one address must still be two slots.
    if (std::ranges::count(gpus, gpu.key, &Gpu::key) > 0) gpu.key += fmt::format("-{}", number);
    keys[number] = gpu.key;
    gpus.push_back(std::move(gpu));
  }
  number_partitions(gpus);
  for (Gpu& gpu : gpus) add_links(gpu, nodes.at(gpu.node), keys, cpu_nodes);
  for (const auto& [address, card] : amd_cards()) {
    // Where nodes are unreadable, such a card is most likely another container's.
    if (machine.unreadable_nodes > 0 || std::ranges::count(gpus, address, &Gpu::address) > 0) continue;
    // A copy of the DRM files alone says nothing of the compute driver.
    const bool is_partial_copy = !machine.has_topology && !is_there(system_root() / "dev");
    gpus.push_back({.key = address, .address = address, .hidden_by = is_partial_copy ? "" : Gpu::kNoNode});
  }
  for (Gpu& gpu : gpus) add_card_facts(gpu);
  for (const auto& [name, file] :
       {std::pair{"kernel", "proc/sys/kernel/osrelease"}, {"amdgpu", "sys/module/amdgpu/version"}}) {
    if (std::string text = system_text(system_root() / file); !text.empty()) machine.versions[name] = std::move(text);
  }
  return gpus;
}

}  // namespace scoria::inline fleet
