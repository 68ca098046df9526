#include "tools/doctor/output.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/host.h"
#include "base/text.h"
#include "report/escape.h"
#include "report/header.h"
#include "report/prometheus.h"
#include "report/table.h"

namespace scoria::inline doctor {
namespace {

constexpr const char* kUnknown = "unknown";

template <class T>
Json unless(bool is_unknown, const T& value) {
  return is_unknown ? Json() : Json(value);
}

const char* access_of(const Gpu& gpu) {
  using enum DeviceFile::Access;
  const DeviceFile::Access control = device_file(control_file(gpu.vendor)).access;
  return std::array{kUnknown, "granted", "missing",
                    "denied"}[static_cast<int>(gpu.file.access == granted ? control : gpu.file.access)];
}

Json json_of(const Gpu& gpu) {
  Json json{
      {"key", gpu.key},
      {"vendor", lower_case(name_of(gpu.vendor))},
      {"name", unless(gpu.product.empty(), gpu.product)},
      {"arch", unless(gpu.arch.empty(), gpu.arch)},
      {"effective_arch", gpu.overridden_arch.empty() ? unless(gpu.arch.empty(), gpu.arch) : Json(gpu.overridden_arch)},
      {"compute_units", unless(gpu.compute_units == 0, gpu.compute_units)},
      {"memory_mb", unless(gpu.memory_bytes == 0, gpu.memory_bytes >> 20)},
      {"vram_mb", unless(gpu.vram_bytes == 0, gpu.vram_bytes >> 20)},
      {"render_minor", unless(gpu.minor < 0 || gpu.vendor != Vendor::amd, gpu.minor)},
      {"integrated", gpu.is_integrated},
      {"pci_address", gpu.address},
      {"uuid", unless(gpu.uuid.empty(), gpu.uuid)},
      {"partition", unless(gpu.partition < 0, gpu.partition)},
      {"compute_partition", unless(gpu.compute_partition.empty(), gpu.compute_partition)},
      {"memory_partition", unless(gpu.memory_partition.empty(), gpu.memory_partition)},
      // Too large for the numbers of most JSON readers.
      {"hive", unless(gpu.hive == 0, fmt::format("{:016x}", gpu.hive))},
      {"numa_node", unless(gpu.numa_node < 0, gpu.numa_node)},
      {"cpus", unless(gpu.cpus.empty(), cpu_list_text(gpu.cpus))},
      {"access", access_of(gpu)}};
  for (const char* name :
       {"temperature_c", "power_w", "power_cap_w", "ecc_corrected", "ecc_uncorrected", "pages_retired"})
    json[name] = nullptr;
  for (const auto& [name, value] : gpu.readings) json[name] = value;
  json["links"] = Json::array();
  for (const auto& [key, link] : gpu.links) {
    const char* kind = !link.is_fabric ? "pcie" : gpu.vendor == Vendor::amd ? "xgmi" : "nvlink";
    json["links"].push_back({{"to", key}, {"type", kind}, {"weight", link.weight}});
  }
  return json;
}

// The format takes the readings' values, all of which must be known.
template <class... Names>
std::string cell(const Gpu& gpu, const char* format, Names... names) {
  return (gpu.reading(names) && ...) ? fmt::format(fmt::runtime(format), *gpu.reading(names)...) : kUnknown;
}

// Of what only tells one GPU's place or the moment.
struct Span {
  std::vector<double> values;

  void add(std::optional<double> value) {
    if (value) values.push_back(std::round(*value));
  }
  std::string text(const std::string& unit) const {
    if (values.empty()) return kUnknown;
    const auto [least, most] = std::ranges::minmax(values);
    return (least == most ? fmt::format("{}", least) : fmt::format("{}-{}", least, most)) + unit;
  }
};

// GPUs share a row if they are equal in all else.
class GpuTable {
 public:
  // `device` is empty for one that cannot be named.
  void add(const std::string& device, bool is_default, const Gpu& gpu, const std::string& status) {
    const auto fabric = std::ranges::count_if(gpu.links, [](const auto& link) { return link.second.is_fabric; });
    std::string model = fmt::format("{} {}", gpu.arch.empty() ? kUnknown : gpu.arch, gpu.product);
    for (const std::string& more :
         {gpu.compute_partition, gpu.memory_partition, std::string(gpu.is_integrated ? "(integrated)" : "")})
      model = fmt::format("{} {}", trimmed(model), more);
    const Table::Row alike{model,
                           gpu.compute_units > 0 ? std::to_string(gpu.compute_units) : kUnknown,
                           gpu.memory_bytes > 0 ? format_bytes(gpu.memory_bytes) : kUnknown,
                           cell(gpu, "x{}", "pcie_lanes"),
                           fabric > 0 ? count_of(fabric, "peer") : "none",
                           cell(gpu, "{:.0f} W", "power_cap_w"),
                           cell(gpu, "{} ({} corrected)", "ecc_uncorrected", "ecc_corrected"),
                           status};
    // A sick one needs its address.
    const bool stands_alone = device.empty() || status == "failed";
    const auto same = stands_alone ? groups_.end() : std::ranges::find(groups_, alike, &Group::alike);
    Group& group = same != groups_.end() ? *same : groups_.emplace_back(Group{alike, device, gpu.key});
    if (!device.empty()) group.numbers.push_back(whole_number<int>(device.substr(device.find(':') + 1)).value());
    if (is_default) default_ = device;
    if (gpu.numa_node >= 0) group.numa_nodes.add(gpu.numa_node);
    group.temperatures.add(gpu.reading("temperature_c"));
    group.watts.add(gpu.reading("power_w"));
  }

  std::string text() const {
    Table table{{"Device", "Address", "Model", "CUs", "Memory", "PCIe", "Fabric", "Power cap", "ECC errors", "Status",
                 "NUMA", "Temp", "Power"}};
    for (const Group& group : groups_) {
      Table::Row& row = table.rows.emplace_back(Table::Row{
          group.numbers.empty() ? "none"
                                : group.first.substr(0, group.first.find(':') + 1) + cpu_list_text(group.numbers),
          group.address + (group.numbers.size() > 1 ? fmt::format(" and {} more", group.numbers.size() - 1) : "")});
      row.insert(row.end(), group.alike.begin(), group.alike.end());
      row.insert(row.end(), {group.numa_nodes.text(""), group.temperatures.text(" °C"), group.watts.text(" W")});
    }
    if (groups_.empty()) return "No GPU is visible.\n";
    return table.text() + (default_.empty() ? "" : default_ + " is the default.\n");
  }

 private:
  struct Group {
    Table::Row alike;
    std::string first, address;
    std::vector<int> numbers;
    Span numa_nodes, temperatures, watts;
  };

  std::vector<Group> groups_;
  std::string default_;
};

std::string measurements_text(const Examination& exam) {
  Table table{{"Device", "Memory tested", "Bandwidth", "fp32 matmul", "Best peer", "Burn-in"}};
  for (const Subject& subject : exam.subjects) {
    if (subject.measurements.empty()) continue;
    Table::Row& row = table.rows.emplace_back(Table::Row{subject.device});
    for (const auto& [name, format] : {std::pair{"memory_tested_mb", "{:.0f} MB"},
                                       {"memory_gbps", "{:.1f} GB/s"},
                                       {"gemm_tflops", "{:.3g} TFLOPS"},
                                       {"peer_gbps", "{:.1f} GB/s"},
                                       {"burn_in_rounds", "{:.0f} rounds"}})
      row.push_back(subject.measurements.contains(name)
                        ? fmt::format(fmt::runtime(format), subject.measurements.at(name))
                        : "not run");
  }
  return table.rows.empty() ? "" : "\n" + table.text();
}

std::string collectives_text(const Examination& exam) {
  std::map<std::pair<std::string, std::string>, std::pair<int, double>> rates;  // By model and collective.
  for (const Subject& subject : exam.subjects) {
    for (const auto& [name, value] : subject.measurements) {
      if (!name.ends_with(kBusBandwidthSuffix)) continue;
      auto& [ranks, gbps] =
          rates[{subject.is_cpu() ? "cpu" : subject.gpu.arch, name.substr(0, name.rfind(kBusBandwidthSuffix))}];
      ranks += subject.is_cpu() ? 2 : 1;
      gbps = value;
    }
  }
  Table table{{"Collective", "Ranks", "Bus bandwidth"}};
  for (const auto& [key, rate] : rates)
    table.rows.push_back(
        {key.second, fmt::format("{} {}", rate.first, key.first), fmt::format("{:.1f} GB/s", rate.second)});
  return table.rows.empty() ? "" : "\n" + table.text();
}

// With the GPUs that only their runtime lists.
Json header_for(const Examination& examination) {
  Machine machine = examination.machine;
  machine.gpus.clear();
  for (const Subject* subject : examination.gpus()) machine.gpus.push_back(subject->gpu);
  return header_of(machine);
}

}  // namespace

std::string text_of(const Examination& examination) {
  GpuTable table;
  for (const Subject* subject : examination.gpus())
    table.add(subject->device, subject == examination.default_gpu, subject->gpu, examination.status_of(*subject));
  for (const Gpu& gpu : examination.machine.hidden) {
    if (gpu.hidden_by == Gpu::kNoNode) table.add("", /*is_default=*/false, gpu, Gpu::kNoNode);
  }
  std::string text = header_table(header_for(examination)).text() + "\n" + table.text();
  for (const Subject& subject : examination.subjects) {
    if (subject.is_cpu()) text += fmt::format("CPU: {}\n", examination.status_of(subject));
  }
  text += measurements_text(examination) + collectives_text(examination);
  for (const Finding& finding : examination.findings)
    text += fmt::format("\n{} {}: {}\n  Fix: {}\n", name_of(finding.severity), finding.code, one_line(finding.message),
                        one_line(finding.fix));
  const auto count = [&](Severity severity) {
    return count_of(std::ranges::count(examination.findings, severity, &Finding::severity), name_of(severity));
  };
  return text + fmt::format("\nLevel {}{}: {}, {}\n", examination.level,
                            examination.level == 0 ? ", which reads files only" : "", count(Severity::error),
                            count(Severity::warning));
}

Json json_of(const Examination& examination, bool is_ok) {
  Json json{{"ok", is_ok},
            {"header", header_for(examination)},
            {"level", examination.level},
            {"gpus", Json::array()},
            {"default_gpu", nullptr},
            {"hidden_gpus", Json::array()},
            {"cpu", nullptr},
            {"versions", examination.machine.versions},
            {"findings", Json::array()}};
  for (const Subject& subject : examination.subjects) {
    Json entry{
        {"device", subject.device}, {"status", examination.status_of(subject)}, {"measurements", subject.measurements}};
    if (&subject == examination.default_gpu) json["default_gpu"] = json["gpus"].size();
    if (subject.is_cpu()) {
      json["cpu"] = entry;
    } else {
      json["gpus"].emplace_back(std::move(entry)).update(json_of(subject.gpu));
    }
  }
  for (const Gpu& gpu : examination.machine.hidden)
    json["hidden_gpus"].emplace_back(json_of(gpu))["hidden_by"] = gpu.hidden_by;
  for (const Finding& finding : examination.findings) {
    json["findings"].push_back({{"code", finding.code},
                                {"severity", name_of(finding.severity)},
                                {"message", finding.message},
                                {"fix", finding.fix},
                                {"gpus", finding.gpus},
                                {"gpu_fault", finding.is_gpu_fault}});
  }
  return json;
}

std::string metrics_of(const Examination& examination, bool is_ok) {
  Metrics metrics;
  metrics.add("scoria_doctor_ok", "1 if the examination passed", {}, is_ok ? 1 : 0);
  metrics.add("scoria_doctor_level", "How deep it went; 0 reads files only", {}, examination.level);
  metrics.add("scoria_doctor_timestamp_seconds", "When it ended", {}, unix_time());
  metrics.add("scoria_doctor_gpus", "Visible GPUs", {}, static_cast<double>(examination.gpus().size()));
  for (const Finding& finding : examination.findings) {
    for (const std::string& gpu : finding.gpus.empty() ? std::vector<std::string>{""} : finding.gpus)
      metrics.add("scoria_doctor_findings", "Findings",
                  {{"code", finding.code}, {"severity", name_of(finding.severity)}, {"gpu", gpu}}, 1);
  }
  for (const Subject& subject : examination.subjects) {
    const Metrics::Labels labels{{"gpu", subject.gpu.key}, {"arch", subject.gpu.arch}, {"name", subject.gpu.product}};
    for (const char* status : {"passed", "warning", "failed", kUnknown}) {
      Metrics::Labels with_status = labels;
      with_status["status"] = status;
      metrics.add("scoria_gpu_status", "1 for the status that the device has", with_status,
                  examination.status_of(subject) == status ? 1 : 0);
    }
    for (const auto& [name, value] : subject.gpu.readings)
      metrics.add("scoria_gpu_" + name, "From the driver; absent if unknown", labels, value);
    for (const auto& [name, value] : subject.measurements)
      metrics.add("scoria_gpu_" + name, "From a probe; absent if it did not run", labels, value);
  }
  return metrics.text();
}

}  // namespace scoria::inline doctor
