#include "support/machines.h"

namespace scoria {

void put(const Path& file, const std::string& text) {
  make_directories(file.parent_path());
  write_file(file, text, false);
}

SyntheticMachine::SyntheticMachine(const std::vector<SyntheticGpu>& gpus) {
  make_directories(root_ / "dev");
  put(root_ / "proc/cmdline", "quiet iommu=pt pci=realloc=off\n");
  if (gpus.empty()) return;
  for (const char* file : {"dev/kfd", "dev/kmsg"}) put(root_ / file, "");
  for (const int cpu : {0, 1}) put(node(cpu) / "properties", "cpu_cores_count 64\nsimd_count 0\n");
  for (int number = 0; number < std::ssize(gpus); ++number) add_gpu(gpus, number);
}

void SyntheticMachine::add_gpu(const std::vector<SyntheticGpu>& gpus, int number) const {
  const SyntheticGpu& gpu = gpus[number];
  const int package = gpu.bus < 0 ? number : gpu.bus;
  const Path own = node(number + 2);
  put(own / "properties",
      fmt::format(
          "cpu_cores_count 0\nsimd_count {}\nsimd_per_cu 4\ngfx_target_version {}\nvendor_id 4098\ndevice_id {}\n"
          "location_id {}\ndomain 0\ndrm_render_minor {}\nhive_id {}\nunique_id {}\n",
          4 * gpu.compute_units, gpu.version, gpu.device_id, (0x10 + package) * 256 + gpu.partition, 128 + number,
          gpu.hive, 0xa000000000000000 + (uint64_t{1} << 56) * package));
  put(own / "mem_banks/0/properties", fmt::format("heap_type 1\nsize_in_bytes {}\n", gpu.bytes));
  put(own / "io_links/0/properties", fmt::format("type 2\nnode_to {}\nweight 20\n", gpu.numa_node));
  for (int other = 0; other < std::ssize(gpus); ++other) {
    const bool is_xgmi = gpu.hive != 0 && gpus[other].hive == gpu.hive;
    if (other == number) continue;
    put(own / (is_xgmi ? "io_links" : "p2p_links") / std::to_string(other + 1) / "properties",
        fmt::format("type {}\nnode_to {}\nweight {}\n", is_xgmi ? 11 : 2, other + 2, is_xgmi ? 15 : 72));
  }
  put(card(package) / "vendor", "0x1002\n");
  put(card(package) / "class", "0x038000\n");
  put(root_ / fmt::format("dev/dri/renderD{}", 128 + number), "");
}

Command SyntheticMachine::command(std::vector<std::string> arguments, const Environment& environment) const {
  Command result =
      with(scoria_command(std::move(arguments)), {{"SCORIA_SYSROOT", root()}, {"SCORIA_LOCK_DIR", root_ / "locks"}});
  result.unset = {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION",
                  "SCORIA_LEASED"};
  return with(result, environment);
}

Json SyntheticMachine::json(std::vector<std::string> arguments, const Environment& environment) const {
  arguments.emplace_back("--json");
  const ProcessResult result = run_process(command(std::move(arguments), environment), 800);
  Json parsed = Json::parse(result.output, nullptr, /*allow_exceptions=*/false);
  if (!parsed.is_object()) fail("it {}: {}", result.ending(), result.errors);
  EXPECT_EQ(result.exit_code, parsed.value("ok", true) ? 0 : 1) << result.errors;
  return parsed;
}

Json finding(const Json& report, const std::string& code) {
  std::vector<Json> found;
  std::ranges::copy_if(report.at("findings"), std::back_inserter(found),
                       [&](const Json& one) { return one.at("code") == code; });
  if (found.size() != 1) fail("{} findings are {}, of {}", found.size(), code, report.at("findings").dump(1));
  return found[0];
}

std::vector<std::string> problem_codes(const Json& report) {
  std::vector<std::string> codes;
  for (const Json& one : report.at("findings")) {
    if (one.at("severity") != "info") codes.push_back(one.at("code"));
  }
  return codes;
}

}  // namespace scoria
