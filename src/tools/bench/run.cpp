// `scoria bench run`, from its flags to its report.
#include <fmt/ranges.h>

#include "base/console.h"
#include "base/environment.h"
#include "base/interrupts.h"
#include "base/outputs.h"
#include "base/text.h"
#include "report/escape.h"
#include "tools/bench/commands.h"
#include "tools/bench/devices.h"
#include "tools/bench/runner.h"
#include "tools/bench/summary.h"

namespace scoria::bench {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> words_in(const std::vector<std::string>& lists) {
  std::vector<std::string> words;
  for (const std::string& list : lists) {
    for (const std::string& word : split(list, ',')) {
      if (!trimmed(word).empty()) words.emplace_back(trimmed(word));
    }
  }
  return words;
}

RunOrder order_of(const RunOptions& options, const Slots& slots) {
  const bool is_tiny = options.size == "auto" ? !slots.are_gpus() : options.size == "tiny";
  const Path suite = options.config.empty() ? share_directory() / "suites/bench/standard.yaml" : Path(options.config);
  const Selection selection{words_in(options.selected), words_in(options.excluded)};
  if (!options.selected.empty() && selection.selected.empty()) refuse("--select: it names nothing");
  ChosenBenches chosen = choose_benches(suite, selection, is_tiny);
  return {std::move(chosen.benches), chosen.lacks_weighted, is_tiny ? "tiny" : "full",
          device_kind(slots),        slots.lanes(),         options.repeats.value_or(1),
          fs::absolute(suite)};
}

Outcome listed(const RunOrder& order) {
  Table table{{"bench", "group", "plan", "weight", "tags"}};
  Json benches = Json::object();
  const RunOrder shown = without_secrets(order);
  for (const Bench& bench : shown.benches) {
    const char* plan = bench.jobs > 0 ? "njobs" : "per_gpu";
    table.rows.push_back({bench.name, bench.group, plan, fmt::format("{}", bench.weight),
                          fmt::format("{}", fmt::join(bench.tags, " "))});
    benches[bench.name] = {{"group", bench.group},         {"plan", plan},
                           {"weight", bench.weight},       {"tags", bench.tags},
                           {"definition", bench.workload}, {"command", bench.command},
                           {"argv", bench.arguments}};
  }
  return {table.text(), to_text({{"benches", benches}})};
}

std::string shortfall_of(const Results& results, const Path& folder) {
  std::vector<std::string> failed, sentences;
  bool is_cut = false, has_run = false;
  for (const BenchResult& bench : results.benches) {
    if (bench.failures > 0) failed.push_back(bench.name);
    is_cut |= bench.truncated > 0;
    has_run |= bench.processes > 0;
  }
  if (!has_run && !is_cut) return "every bench was skipped, so nothing was measured";
  if (!failed.empty()) sentences.push_back(fmt::format("these benches failed: {}", fmt::join(failed, ", ")));
  if (is_cut)
    sentences.push_back(fmt::format("{}; to go on: scoria bench run --resume {}",
                                    interrupt_received() != 0 ? "interrupted" : "the time limit has passed",
                                    shell_word(folder.string())));
  return fmt::format("{}", fmt::join(sentences, "\n"));
}

// Not those of its subfolders, which are other runs'.
std::vector<std::string> event_files_in(const Path& folder) {
  std::vector<std::string> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".data" && !entry.path().filename().string().starts_with('.'))
      files.push_back(entry.path());
  }
  return files;
}

void remove_earlier_run(const Path& folder) {
  for (const std::string& file : event_files_in(folder)) {
    fs::remove(Path(file).replace_extension(".log"));
    fs::remove(file);
  }
}

Outcome run_in(const Path& folder, const RunOrder& order, const Slots& slots, const RunOptions& options) {
  const Hosts hosts(options.hosts);
  const FileLock lock(folder / "lock", FileLock::Mode::try_once);
  if (!lock.held()) refuse("{}: another scoria bench run is at work in it", folder.string());
  const Path page = folder / "report.html";
  if (options.resumed.empty()) {
    remove_earlier_run(folder);
    fs::remove(page);
    save_order(order, folder);
  }
  note("{}: size {}, on {}", folder.string(), order.size,
       slots.are_gpus() ? count_of(order.gpus, "GPU") : count_of(order.gpus, "set") + " of cores");
  catch_interrupts();
  run_benches(order, slots, hosts, fs::absolute(folder), options.seconds.value_or(INFINITY));
  const Results results = read_results(event_files_in(folder));
  Json json = report_json(results);
  json["folder"] = folder.string();
  Outcome outcome{report_text(results, page), to_text(json), shortfall_of(results, folder)};
  outcome.try_to_write([&] { renew_output(page, kPageRole, [&] { write_page(results, page); }); });
  return outcome;
}

Outcome resume(const RunOptions& options) {
  if (!(options.config + options.out + options.base).empty() || !options.selected.empty() ||
      !options.excluded.empty() || options.size != "auto" || options.device != "auto" || options.gpus ||
      options.repeats)
    refuse("--resume goes on as the run began, and takes no flags but --time-limit, --hosts, --list and --json");
  RunOrder order = load_order(options.resumed);
  if (options.lists) return listed(order);
  restore_secrets(order);
  return run_in(options.resumed, order, slots_for(order.device, order.gpus), options);
}

}  // namespace

Outcome run(const RunOptions& options) {
  if (!options.resumed.empty()) return resume(options);
  if (!options.out.empty() && !options.base.empty()) refuse("give --out or --base, not both");
  const Slots slots = slots_for(options.device, options.gpus);
  const RunOrder order = order_of(options, slots);
  if (options.lists) return listed(order);
  const Path folder = options.out.empty() ? options.base / new_run_folder() : Path(options.out);
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    // A run that could not begin leaves only its lock.
    if (entry.path().filename() != "lock" && !may_overwrite())
      refuse("--out {}: it is not empty; choose a new folder, go on with --resume, or add --overwrite", options.out);
  }
  make_directories(folder);
  return run_in(folder, order, slots, options);
}

}  // namespace scoria::bench
