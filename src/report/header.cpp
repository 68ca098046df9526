#include "report/header.h"

#include <fmt/ranges.h>

#include "base/environment.h"
#include "base/host.h"
#include "base/text.h"

namespace scoria::inline reporting {
namespace {

std::string gpus_text(const Machine& machine) {
  std::map<std::string, int> counts;
  for (const Gpu& gpu : machine.gpus) {
    std::vector<std::string> facts{gpu.arch, gpu.memory_bytes > 0 ? format_bytes(gpu.memory_bytes) : "",
                                   gpu.compute_partition};
    std::erase(facts, "");
    ++counts[fmt::format("{}{}", gpu.product.empty() ? name_of(gpu.vendor) : gpu.product,
                         facts.empty() ? "" : fmt::format(" ({})", fmt::join(facts, ", ")))];
  }
  std::vector<std::string> kinds;
  kinds.reserve(counts.size());
  for (const auto& [kind, count] : counts) kinds.push_back(fmt::format("{} × {}", count, kind));
  if (!kinds.empty()) return fmt::format("{}", fmt::join(kinds, "; "));
  return machine.stalled.empty() ? "none" : "unknown: " + machine.stalled + " did not answer";
}

}  // namespace

Json header_of_host() {
  return {{"host", host_name()},
          {"time", utc_text(unix_time())},
          {"scoria", fmt::format("{}, commit {}", release_version(), release_commit())},
          {"processor", fmt::format("{}, {}", processor_name(), count_of(usable_cpus(), "core"))}};
}

Json header_of(const Machine& machine) {
  std::vector<std::string> versions;
  versions.reserve(machine.versions.size());
  for (const auto& [name, version] : machine.versions) versions.push_back(fmt::format("{} {}", name, version));
  Json header = header_of_host();
  header["gpus"] = gpus_text(machine);
  header["driver"] =
      versions.empty() ? (machine.gpus.empty() ? "none" : "unknown") : fmt::format("{}", fmt::join(versions, ", "));
  return header;
}

Table header_table(const Json& header) {
  Table table;
  for (const auto& [key, title] : {std::pair{"host", "Host"},
                                   {"time", "Time"},
                                   {"scoria", "Scoria"},
                                   {"processor", "Processor"},
                                   {"gpus", "GPUs"},
                                   {"driver", "Driver"}}) {
    if (header.contains(key) && header[key].is_string()) table.rows.push_back({title, header[key]});
  }
  return table;
}

}  // namespace scoria::inline reporting
