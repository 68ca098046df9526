#include "tools/validate/suite.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/environment.h"
#include "base/json.h"
#include "base/text.h"
#include "data/toml_file.h"
#include "report/escape.h"
#include "report/table.h"

namespace scoria::validate {
namespace {

Path stock_folder() { return share_directory() / "suites"; }

Overrides overrides_in(const std::string& line) {
  std::vector<std::string> words = quoted_words(line);
  Overrides overrides = torchtitan::take_overrides(words);
  if (!words.empty()) refuse("'{}' is no override; expected --section.key VALUE", one_line(words[0]));
  return overrides;
}

template <class T>
T value_of(const toml::node& node, std::string_view key, const char* kind) {
  const std::optional<T> value = node.value_exact<T>();
  if (!value) refuse("{} must be {}", key, kind);
  return *value;
}

void set(Flavor& flavor, std::string_view key, const toml::node& node) {
  const std::map<std::string_view, std::string*> texts{{"name", &flavor.name},
                                                       {"description", &flavor.description},
                                                       {"skip", &flavor.skip},
                                                       {"skip_bf16", &flavor.skip_bf16}};
  const std::map<std::string_view, bool*> flags{
      {"resumes", &flavor.resumes}, {"samples", &flavor.samples}, {"estimates_memory", &flavor.estimates_memory}};
  if (texts.contains(key)) {
    *texts.at(key) = value_of<std::string>(node, key, "text");
  } else if (flags.contains(key)) {
    *flags.at(key) = value_of<bool>(node, key, "true or false");
  } else if (key == "ngpu") {
    const auto ranks = value_of<int64_t>(node, key, "a whole number");
    if (ranks < 1 || ranks > 1024) refuse("ngpu must be from 1 to 1024");
    flavor.ranks = static_cast<int>(ranks);
  } else if (key == "rec") {
    flavor.rec = quoted_words(value_of<std::string>(node, key, "text"));
  } else if (key == "tiny") {
    flavor.tiny = overrides_in(value_of<std::string>(node, key, "text"));
  } else if (key == "runs" && node.is_array()) {
    for (const toml::node& run : *node.as_array())
      flavor.runs.push_back(overrides_in(value_of<std::string>(run, "each run", "text")));
  } else {
    refuse("{}", key == "runs" ? "runs must be a list"
                               : fmt::format("unknown key '{}'; a flavor has name, description, ngpu, runs, rec, tiny, "
                                             "resumes, samples, estimates_memory, skip and skip_bf16",
                                             one_line(key)));
  }
}

std::vector<Flavor> flavors_in(const Path& file) {
  const toml::table root = read_toml(file);
  const toml::node* entries = root.get("flavor");
  if (entries == nullptr || !entries->is_array_of_tables() || root.size() > 1)
    refuse("{}: it must hold [[flavor]] tables, and nothing else", file.string());
  std::vector<Flavor> flavors;
  for (const toml::node& entry : *entries->as_array()) {
    Flavor flavor;
    for (const auto& [key, node] : *entry.as_table()) {
      try {
        set(flavor, key.str(), node);
      } catch (const Error& error) {
        refuse("{}:{}: {}", file.string(), node.source().begin.line, error.what());
      }
    }
    // The one-device runs lie in the folder "baselines".
    for (const char* taken : {"baselines", "results.json", "junit.xml", "matrix.html"}) {
      if (flavor.name == taken)
        refuse("{}:{}: validate writes its own '{}'; rename the flavor", file.string(), entry.source().begin.line,
               taken);
    }
    if (flavor.name.empty() || std::ranges::count(flavors, flavor.name, &Flavor::name) > 0)
      refuse("{}:{}: each flavor needs a name of its own", file.string(), entry.source().begin.line);
    if (!flavor.rec.empty() && !flavor.runs.empty())
      refuse("{}:{}: a flavor has runs or rec, not both", file.string(), entry.source().begin.line);
    if (!flavor.rec.empty() && (flavor.resumes || flavor.samples || flavor.estimates_memory))
      refuse("{}:{}: resumes, samples and estimates_memory go with runs, not with rec", file.string(),
             entry.source().begin.line);
    if (flavor.runs.empty()) flavor.runs.emplace_back();
    flavors.push_back(std::move(flavor));
  }
  return flavors;
}

std::vector<std::string> checked_names(const std::string& list, const Suite& suite) {
  std::vector<std::string> known, names = split(list, ',');
  std::ranges::transform(suite.flavors, std::back_inserter(known), &Flavor::name);
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) > 0) continue;
    const std::string near = closest_match(name, known);
    refuse("the suite {} has no flavor '{}'; {}", suite.name, one_line(name),
           near.empty() ? "--list shows those that it has" : "did you mean '" + near + "'?");
  }
  return names;
}

}  // namespace

Suite read_suite(const Options& options) {
  const bool is_file = Path(options.suite).has_extension();
  const Path file = is_file ? Path(options.suite) : stock_folder() / (options.suite + ".toml");
  if (std::error_code error; !is_file && !std::filesystem::exists(file, error))
    refuse("--test_suite {}: expected features, h100, models, layouts, rec, or a .toml file", options.suite);
  Suite suite{file.stem(), std::filesystem::absolute(file).parent_path(), flavors_in(file)};
  const std::vector<std::string> wanted = checked_names(options.names == "all" ? "" : options.names, suite),
                                 excluded = checked_names(options.excluded, suite);
  std::erase_if(suite.flavors, [&](const Flavor& flavor) {
    return std::ranges::count(excluded, flavor.name) > 0 ||
           (!wanted.empty() && std::ranges::count(wanted, flavor.name) == 0);
  });
  return suite;
}

Overrides tiny_sizes() {
  return overrides_in(
      "--model.dim 64 --model.n_layers 6 --model.n_heads 4 --model.n_kv_heads 2 --model.head_dim 16 --model.hidden_dim "
      "128 "
      "--model.vocab_size 512 --training.seq_len 32 --validation.seq_len 32 --validation.steps 2");
}

std::vector<std::string> rec_arguments(bool is_tiny, const std::vector<std::string>& overrides) {
  const int batch = is_tiny ? 16 : 128;
  return quoted_words(fmt::format(
      "rec train -o runner.epochs=1 runner.batches_per_epoch=20 hyper_parameters.optimizer.learning_rate=1e-4 "
      "runner.train_batch_size={0} runner.infer_batch_size={0} runner.demo_rows={1} {2}",
      batch, 20 * batch - 5, fmt::join(overrides, " ")));
}

std::vector<std::string> recipe_arguments(const Options& options) {
  std::vector<std::string> words = quoted_words(
      "--steps 4 --stop-after 3 --seq-len 64 --batch-size 4 --total-batch-size 1024 --eval-tokens 1024 --device cpu "
      "--threads 1");
  words.insert(words.begin(), {"train", std::filesystem::absolute(options.recipe), "--precision", options.precision});
  if (!options.data.empty()) words.insert(words.end(), {"--data", std::filesystem::absolute(options.data)});
  for (const std::string& set : options.sets) words.push_back("--set=" + set);
  return words;
}

Path root_config(const Options& options) {
  return options.config.empty() ? stock_folder() / "debug.job.toml" : Path(options.config);
}

Outcome list_flavors(const Options& options) {
  Table table{{"flavor", "devices", "what it shows"}};
  Json tests = Json::array();
  for (const Flavor& flavor : read_suite(options).flavors) {
    table.rows.push_back({flavor.name, std::to_string(flavor.ranks),
                          flavor.skip.empty() ? flavor.description : "skipped: " + flavor.skip});
    tests.push_back({{"name", flavor.name}, {"ngpu", flavor.ranks}, {"description", flavor.description}});
  }
  return {table.text(), to_text({{"tests", tests}})};
}

}  // namespace scoria::validate
