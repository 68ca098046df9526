#include "tools/bench/run_order.h"

#include <algorithm>

#include "base/error.h"
#include "base/formats.h"
#include "base/hash.h"

namespace scoria::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunOrder, benches, lacks_weighted, size, device, gpus, repeats)

namespace {

constexpr const char* kFile = "run.json";

// Sixteen bits show a change, and are too few to give a password away.
std::string check_of_secrets(const RunOrder& order) {
  Json all = Json::array();
  for (const Bench& bench : order.benches) all.push_back({bench.environment, bench.command, bench.arguments});
  return digest(to_text(all)).substr(0, 4);
}

void unmask(std::vector<std::string>& words, const std::vector<std::string>& written) {
  for (size_t i = 0; i < std::min(words.size(), written.size()); ++i) {
    if (words[i].find('*') != std::string::npos) words[i] = written[i];
  }
}

}  // namespace

RunOrder without_secrets(RunOrder order) {
  for (Bench& bench : order.benches) {
    const Secrets secrets = bench.secrets();
    bench.environment.clear();
    // The program's path is not as it was written, so the suite file could not give it back.
    for (size_t i = 1; i < bench.command.size(); ++i) bench.command[i] = secrets.masked(bench.command[i]);
    for (std::string& word : bench.arguments) word = secrets.masked(word);
  }
  return order;
}

void save_order(const RunOrder& order, const Path& folder) {
  Json stored = without_secrets(order);
  if (stored != Json(order)) stored.update({{"suite", order.suite}, {"environment_check", check_of_secrets(order)}});
  for (const Bench& bench : order.benches) {
    if (!bench.other_work.empty()) stored["other_work"][bench.name] = bench.other_work;
  }
  write_file(folder / kFile, kBenchRunFormat.stamped(stored));
}

void restore_secrets(RunOrder& order) {
  if (order.suite.empty()) return;
  if (std::error_code error; !std::filesystem::exists(order.suite, error))
    refuse("--resume: the values of env and other secrets are kept only in {}, which is gone; put it back",
           order.suite);
  const std::map<std::string, Bench> written = invocations_in(order.suite, order.size == "tiny");
  for (Bench& bench : order.benches) {
    const auto found = written.find(bench.name);
    if (found == written.end()) continue;
    bench.environment = found->second.environment;
    unmask(bench.command, found->second.command);
    unmask(bench.arguments, found->second.arguments);
  }
  if (check_of_secrets(order) != order.environment_check)
    refuse("{}: a secret or its env has changed since the run began; undo that, or start a new run", order.suite);
}

RunOrder load_order(const Path& folder) {
  const Path file = folder / kFile;
  if (std::error_code error; !std::filesystem::exists(file, error))
    refuse("--resume {}: it has no {}, so scoria bench run did not make it", folder.string(), kFile);
  try {
    const Json stored = kBenchRunFormat.read(file);
    RunOrder order = stored;
    order.suite = stored.value("suite", "");
    order.environment_check = stored.value("environment_check", "");
    for (Bench& bench : order.benches)
      bench.other_work = stored.value("other_work", Json::object()).value(bench.name, "");
    return order;
  } catch (const Json::exception&) {
    refuse("{}: it is damaged; start a new run", file.string());
  }
}

}  // namespace scoria::bench
