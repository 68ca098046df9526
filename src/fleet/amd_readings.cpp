// The sensors and error counters of an AMD card.
#include <fmt/format.h>

#include "base/text.h"
#include "fleet/amd.h"

namespace scoria::inline fleet {
namespace {

using Readings = std::map<std::string, double>;

// The first that is there is kept.
void add(Readings& readings, const std::string& name, const Path& file, double unit = 1) {
  if (const auto number = system_number(file)) readings.emplace(name, *number / unit);
}

void add_sensors(Readings& readings, const Path& hwmon) {
  const std::map<std::string, std::string> names{
      {"edge", "temperature"}, {"junction", "junction_temperature"}, {"mem", "memory_temperature"}};
  for (int sensor = 1; sensor <= 3; ++sensor) {
    const auto file = [&](const char* part) { return hwmon / fmt::format("temp{}_{}", sensor, part); };
    const std::string label = sensor == 1 && !is_there(file("label")) ? "edge" : system_text(file("label"));
    if (!names.contains(label)) continue;
    add(readings, names.at(label) + "_c", file("input"), 1e3);
    add(readings, names.at(label) + "_limit_c", file("crit"), 1e3);
  }
  for (const char* file : {"power1_average", "power1_input"}) add(readings, "power_w", hwmon / file, 1e6);
  add(readings, "power_cap_w", hwmon / "power1_cap", 1e6);
}

void add_ras(Readings& readings, const Path& ras) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(ras, error)) {
    if (!entry.path().string().ends_with("_err_count")) continue;
    for (const auto& [name, count] : system_fields(entry.path())) {
      if (name == "ue" || name == "ce")
        readings[name == "ue" ? "ecc_uncorrected" : "ecc_corrected"] += static_cast<double>(count);
    }
  }
  if (!is_there(ras / "gpu_vram_bad_pages")) return;
  const std::map<char, std::string> states{{'R', "pages_retired"}, {'P', "pages_pending"}, {'F', "pages_unretirable"}};
  for (const auto& [letter, name] : states) readings[name] = 0;
  for (const std::string& line : split(system_text(ras / "gpu_vram_bad_pages"), '\n')) {
    if (!line.empty() && states.contains(line.back())) ++readings[states.at(line.back())];
  }
}

}  // namespace

std::map<std::string, double> amd_readings(const Gpu& gpu) {
  Readings readings;
  if (!amd_cards().contains(gpu.address)) return readings;
  const Path& card = amd_cards().at(gpu.address);
  for (const auto& [number, hwmon] : numbered_entries(card / "hwmon", "hwmon")) add_sensors(readings, hwmon);
  add_ras(readings, card / "ras");
  for (const auto& [name, file] : {std::pair{"pcie_gts", "current_link_speed"},
                                   {"pcie_max_gts", "max_link_speed"},
                                   {"pcie_lanes", "current_link_width"},
                                   {"pcie_max_lanes", "max_link_width"},
                                   {"pcie_replays", "pcie_replay_count"},
                                   {"busy_percent", "gpu_busy_percent"}})
    add(readings, name, card / file);
  add(readings, "memory_used_mb", card / "mem_info_vram_used", 1 << 20);
  for (const char* file : {"aer_dev_fatal", "aer_dev_nonfatal"}) {
    for (const auto& [name, count] : system_fields(card / file)) {
      if (name.starts_with("TOTAL_ERR")) readings["pcie_uncorrected"] += static_cast<double>(count);
    }
  }
  return readings;
}

}  // namespace scoria::inline fleet
