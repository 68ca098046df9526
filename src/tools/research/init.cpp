#include "base/console.h"
#include "base/environment.h"
#include "base/interrupts.h"
#include "base/json.h"
#include "base/outputs.h"
#include "base/text.h"
#include "data/prepare.h"
#include "data/text_reader.h"
#include "engine/device/device.h"
#include "report/escape.h"
#include "tasks/text/evaluation.h"
#include "tasks/text/sizing.h"
#include "tools/research/commands.h"
#include "tools/research/instructions.h"
#include "tools/research/ranking.h"
#include "tools/research/referee.h"
#include "tools/research/summary.h"

namespace scoria::research {
namespace {

namespace fs = std::filesystem;

constexpr const char* kIgnored = R"(# Written from the campaign's history
/.research
/results.tsv
/report.html
# Written for this machine
/program.md
/CLAUDE.md
/AGENTS.md
/compile_flags.txt
# From scoria train, and from a write that was cut short
/runs
*.tmp
)";

// A workspace whose baseline was never measured may be made again.
void check_folder(const Path& folder) {
  std::error_code error;
  if (!fs::exists(folder, error) || (fs::is_directory(folder, error) && fs::is_empty(folder, error))) return;
  const bool is_workspace = fs::is_directory(folder / kRecordsFolder, error);
  // Its branch and its index would be changed.
  if (!is_workspace && fs::exists(folder / ".git", error))
    refuse("{}: it is a git repository of its own; choose a new folder for the workspace", folder.string());
  if (may_overwrite() && fs::is_directory(folder, error)) return;
  if (!is_workspace)
    refuse("{}: it exists and is no empty folder; choose a new one for the workspace, or add --overwrite",
           folder.string());
  const Path history = Workspace(folder).history_file();
  if (fs::exists(history) && !History::load(history).rounds.empty())
    refuse(
        "{}: it already holds a campaign; go on with scoria research try or loop, choose a new folder, or add "
        "--overwrite",
        folder.string());
}

std::string branch_for(const std::string& tag) {
  if (tag.empty()) return "autoresearch/" + utc_text(unix_time()).substr(0, 10);
  if (file_name_for(tag) != tag || tag.find("..") != std::string::npos || tag.ends_with('.') || tag.ends_with(".lock"))
    refuse("--tag {}: a branch's name takes letters, digits, and - _ . between them", one_line(tag));
  return "autoresearch/" + tag;
}

Corpus open_corpus(const std::string& data) {
  if (!data.empty()) return Corpus(data);
  Corpus corpus(default_corpus());
  if (!fs::exists(corpus_file(prepared_corpus_folder())))
    warn("using the small starter corpus; scoria prepare makes ClimbMix the default, and --data names another");
  return corpus;
}

Protocol protocol_for(const InitOptions& options, const std::string& device, text::RunSettings settings) {
  const Corpus corpus = open_corpus(options.request.data);
  if (!options.request.eval_tokens)
    settings.eval_tokens = std::min(settings.eval_tokens, corpus.validation().tokens() / 2);
  if (corpus.validation().documents() < 2 || corpus.train().tokens() <= settings.seq_len)
    refuse("{}: the corpus is too small for a row of training and two halves of validation", corpus.folder().string());
  return {.data = corpus.folder(),
          .corpus = corpus.digest(),
          .device = device,
          .precision = device == "cpu" ? settings.precision : options.request.precision,
          .rule = options.rule,
          .vocab = corpus.tokenizer().vocab_size(),
          .seq_len = settings.seq_len,
          .eval_tokens = text::evaluated_tokens(settings),
          .time_budget = settings.time_budget,
          .steps = settings.steps,
          .batch_size = options.request.batch_size.value_or(0),
          .threads = options.threads.value_or(0),
          .deadline = options.deadline.value_or(0)};
}

// The recipe and its headers, with the values of --set as their defaults.
Files first_files(const Path& recipe, const InitOptions& options, text::RunSettings settings, Protocol& protocol) {
  settings.vocab = protocol.vocab;
  const BuiltRecipe built(kTextModel, recipe.empty() ? "gpt" : recipe);
  settings.recipe = built.source();
  text::adopt_step_size(built, settings, options.request);
  const Program program = text::record(built, settings);
  Files files;
  for (const auto& [path, text] : settings.recipe.files) {
    const std::string name = path == settings.recipe.path ? kRecipeFile : Path(path).filename().string();
    if (Path(path).parent_path() != Path(settings.recipe.path).parent_path() || !is_experiment_file(name))
      refuse("{}: a workspace takes only .h and .hpp files that lie beside the recipe", path);
    files[name] = text;
  }
  for (const HyperInfo& hyper : program.hypers) {
    if (!settings.hypers.contains(hyper.name)) continue;
    const std::string value = hyper.type == "text" ? to_text(hyper.value)
                              : hyper.type == "bool"
                                  ? (lower_case(hyper.value) == "true" || hyper.value == "1" ? "true" : "false")
                                  : hyper.value;
    const bool is_set = std::ranges::any_of(files, [&](auto& file) {
      const auto edited = with_default(file.second, hyper.name, value, settings.small_run);
      if (edited) file.second = *edited;
      return edited.has_value();
    });
    if (!is_set) refuse("--set {}: its default was not found in the recipe's text; change it there", hyper.name);
  }
  if (std::ranges::count(program.hypers, text::kBatchHyper, &HyperInfo::name) == 0)
    protocol.total_batch_size = settings.total_batch_size;
  files[kProtocolFile] = protocol.text();
  return files;
}

std::pair<Protocol, Files> start_of_language_model(const InitOptions& options, const std::string& device,
                                                   const Path& recipe) {
  Target target;
  if (device == "cpu") {
    target = open_device(device, 1)->target();
  } else {
    target.gpu.emplace();
  }
  const text::RunSettings settings = text::choose_settings(options.request, target);
  Protocol protocol = protocol_for(options, device, settings);
  const Files files = first_files(recipe, options, settings, protocol);
  return {protocol, files};
}

std::pair<Protocol, Files> start_of_ranking(const InitOptions& options, const std::string& device,
                                            const Path& earlier) {
  const Protocol protocol = ranking_protocol(options, device);
  return {protocol,
          {{kRecipeFile, earlier.empty() ? first_ranking_model(protocol) : read_text(earlier)},
           {kProtocolFile, protocol.text()}}};
}

void create(Workspace& workspace, const std::string& branch, const Protocol& protocol, Files files) {
  fs::remove(workspace.history_file());
  fs::remove_all(workspace.records() / "rounds");
  files[".gitignore"] = kIgnored;
  for (const auto& [name, text] : files) workspace.write_keeping_earlier(name, text);
  const std::string first = workspace.repository().create(branch, files);
  workspace.history() = {.protocol = protocol, .branch = branch, .first = first, .tip = first};
}

}  // namespace

Outcome init(const InitOptions& options) {
  check_folder(options.folder);
  const std::string branch = branch_for(options.tag), device = resolved_device(options.device);
  if (options.config.empty() && !options.metric.empty()) refuse("--metric goes with --config");
  // The recipe of a workspace whose baseline failed may have been repaired in place.
  const Path earlier = Path(options.folder) / kRecipeFile;
  const Path recipe = options.request.recipe.empty() && fs::exists(earlier) ? earlier : Path(options.request.recipe);
  const auto [protocol, files] = options.config.empty() ? start_of_language_model(options, device, recipe)
                                                        : start_of_ranking(options, device, recipe);

  make_directories(Path(options.folder) / kRecordsFolder);
  Workspace workspace(fs::canonical(options.folder));
  workspace.lock();
  check_folder(options.folder);
  create(workspace, branch, protocol, files);
  const Laboratory laboratory(workspace, options.slots, "");
  write_instructions(workspace, laboratory.devices());
  workspace.settle();
  catch_interrupts();
  try {
    Referee(laboratory, rule_named(protocol.rule)).prepare();
  } catch (const Stopped&) {
    fail("{}: stopped; scoria research try or loop will finish the baseline", options.folder);
  }
  Outcome outcome = status_of(workspace, false);
  outcome.text += fmt::format("\nIn {}, start an agent as program.md says, or run: scoria research loop --hours 8\n",
                              workspace.root().string());
  if (recipe.empty() && !protocol.is_ranking())
    note("this is autoresearch's GPT; --recipe fast starts from a recipe that learns in less time");
  return outcome;
}

}  // namespace scoria::research
