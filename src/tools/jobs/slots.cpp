#include <fmt/ranges.h>

#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "fleet/leases.h"
#include "report/escape.h"
#include "report/table.h"
#include "tools/jobs/commands.h"

namespace scoria::jobs {
namespace {

// By number, by name, or all.
std::vector<std::string> gpus_named(const char* flag, const std::string& word, const Slots& all) {
  std::vector<std::string> keys;
  for (const int number : all.numbers()) {
    if (all[number].gpu && (word == "all" || word == all[number].name || word == std::to_string(number)))
      keys.push_back(all[number].name);
  }
  if (keys.empty()) refuse("{} {}: expected the number or the name of a GPU in scoria jobs slots, or all", flag, word);
  return keys;
}

void change_quarantines(const SlotsOptions& options, const Slots& all) {
  if (!options.reason.empty() && options.quarantine.empty()) refuse("--reason needs --quarantine");
  for (const std::string& key :
       options.quarantine.empty() ? std::vector<std::string>() : gpus_named("--quarantine", options.quarantine, all))
    set_quarantine(key, options.reason.empty() ? "by hand" : options.reason);
  for (const std::string& key :
       options.release.empty() ? std::vector<std::string>() : gpus_named("--release", options.release, all)) {
    if (quarantine_of(key).empty()) continue;
    set_quarantine(key, "");
    note("{} is released", key);
  }
}

// For runners of 1, 2, 4 or 8 slots, and for all of one kind.
std::vector<std::string> labels_of(const Slots& all) {
  std::vector<std::string> labels;
  for (const JobSlot& slot : all.all()) {
    const int alike = static_cast<int>(std::ranges::count(all.all(), slot.arch(), &JobSlot::arch));
    for (const int count : {1, 2, 4, 8, alike}) {
      if (count <= alike && std::ranges::count(labels, slot.label(count)) == 0) labels.push_back(slot.label(count));
    }
  }
  return labels;
}

}  // namespace

Outcome slots(const SlotsOptions& options) {
  const Slots all(machine_for_jobs(options.device), options.slots);
  change_quarantines(options, all);
  const Leases leases(all);
  Json result{{"lock_dir", lock_directory().string()}, {"labels", labels_of(all)}};
  Table table{{"Slot", "Name", "Label", "State", "Container flags"}};
  std::string details;
  for (const int number : all.numbers()) {
    const JobSlot& slot = all[number];
    const std::string holder = leases.holder_of(number), quarantine = quarantine_of(slot.name),
                      flags = all.container_flags({number});
    const char* state = !quarantine.empty() ? "quarantined" : !holder.empty() ? "leased" : "free";
    table.rows.push_back({std::to_string(number), slot.name, slot.label(), state, flags});
    if (!holder.empty()) details += fmt::format("Slot {} is leased to {}\n", number, one_line(holder));
    if (!quarantine.empty())
      details += fmt::format("Slot {} is quarantined since {}\n  When it is mended: scoria jobs slots --release {}\n",
                             number, one_line(quarantine), slot.name);
    result["slots"].push_back({{"name", slot.name},
                               {"label", slot.label()},
                               {"vendor", slot.vendor()},
                               {"arch", slot.arch()},
                               {"cpus", slot.cpus},
                               {"container_flags", flags},
                               {"state", state},
                               {"holder", holder.empty() ? Json() : Json(holder)},
                               {"quarantine", quarantine.empty() ? Json() : Json(quarantine)}});
  }
  return {fmt::format("{}\n{}Runner labels: {}\n", table.text(), details, fmt::join(labels_of(all), ", ")),
          to_text(result)};
}

}  // namespace scoria::jobs
