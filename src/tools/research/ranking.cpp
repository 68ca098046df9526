#include "tools/research/ranking.h"

#include "base/hash.h"
#include "base/text.h"
#include "data/text_reader.h"
#include "engine/compiler/passes.h"
#include "tasks/rows/checkpoints.h"
#include "tools/research/repository.h"
#include "tools/research/source.h"

namespace scoria::research {
namespace {

constexpr const char* kRate = "optimizer.learning_rate";

paddlerec::Setup setup_of(const Path& config, std::vector<std::string> overrides = {}) {
  return {{.config = config, .overrides = std::move(overrides)}, DType::f32, 1};
}

std::vector<std::string> overrides_of(const std::vector<HyperInfo>& hypers) {
  std::vector<std::string> overrides;
  overrides.reserve(hypers.size());
  for (const HyperInfo& hyper : hypers)
    overrides.push_back(fmt::format("hyper_parameters.{}={}", hyper.name, hyper.value));
  return overrides;
}

bool reads_labels(const Function& evaluate) {
  const Function needed = prune(evaluate);
  return std::ranges::any_of(needed.nodes, [&](const Node& node) {
    return node.is<ops::Input>() && needed.inputs[node.as<ops::Input>().index].name == "labels";
  });
}

}  // namespace

std::string digest_of_config(const Path& config) {
  const paddlerec::Config read(config, {});
  Digest all;
  all.add(read_file(config));
  for (const char* key : {"runner.train_data_dir", "runner.validation_data_dir", "runner.test_data_dir"})
    all.add(rows::digest_of_bytes(row_files(read.input_path(key))));
  return all.finish();
}

Protocol ranking_protocol(const InitOptions& options, const std::string& device) {
  const text::RunRequest& request = options.request;
  if (!(request.data + request.recipe).empty() || !request.sets.empty() || request.steps || request.time_budget ||
      request.seq_len || request.batch_size || request.total_batch_size || request.eval_tokens)
    refuse("--config sets the model, the data and the length of a run, so leave out the flags that would");
  const paddlerec::Setup setup = setup_of(options.config);
  if (!setup.has(rows::Part::validation) || !setup.has(rows::Part::test))
    refuse("{}: a campaign needs runner.validation_data_dir to judge by, and runner.test_data_dir as its hidden rows",
           options.config);
  if (setup.shape().labels.empty()) refuse("{}: a campaign needs a model that predicts labels", options.config);
  const bool are_binary = setup.shape().scales.empty();
  if (options.metric == "auc" && !are_binary) refuse("--metric auc: a label is a number");
  return {.data = std::filesystem::canonical(options.config),
          .corpus = digest_of_config(options.config),
          .device = device,
          .precision = request.precision,
          .rule = options.rule,
          .steps = setup.settings.epochs,
          .threads = options.threads.value_or(0),
          .deadline = options.deadline.value_or(0),
          .metric = options.metric == "loss" || !are_binary ? "loss" : "auc"};
}

std::string first_ranking_model(const Protocol& protocol) {
  const paddlerec::Setup setup = setup_of(protocol.data);
  const BuiltRecipe built(kRowsModel, setup.config.model());
  if (built.source().files.size() > 1) refuse("{}: a campaign starts from a model of one file", setup.config.model());
  std::string text = built.source().files.at(built.source().path);
  const std::vector<HyperInfo> hypers = built.hypers(setup.settings.recording);
  for (const HyperInfo& hyper : hypers) {
    if (!setup.config.has("hyper_parameters." + hyper.name)) continue;
    const bool is_true = hyper.value == "true" || hyper.value == "1";
    const std::string value = hyper.type == "text"   ? to_text(hyper.value)
                              : hyper.type == "bool" ? fmt::format("{}", is_true)
                                                     : hyper.value;
    const std::optional<std::string> edited = with_default(text, hyper.name, value, /*is_small_run=*/false);
    if (!edited) refuse("{}: the default of {} was not found in the model's text", setup.config.model(), hyper.name);
    text = *edited;
  }
  if (std::ranges::count(hypers, kRate, &HyperInfo::name) > 0) return text;
  const double rate = setup.settings.learning_rate;
  return text +
         fmt::format(
             "\n// The trainer reads this.\nconst scoria::Hyper<double> trainer_rate{{\"{}\", {}, {{{:g}, {:g}}}}};\n",
             kRate, rate, rate / 10, rate * 10);
}

Program record_ranking_model(const BuiltRecipe& model, const Protocol& protocol, std::vector<HyperInfo>& hypers) {
  hypers = model.hypers({});
  for (const HyperInfo& hyper : hypers) {
    if (hyper.name.starts_with("rows."))
      refuse("it changes the protocol, which is fixed: a model cannot set {}", hyper.name);
  }
  std::vector<std::string> overrides = overrides_of(hypers);
  overrides.push_back("runner.model=" + model.source().path);
  const paddlerec::Setup setup = setup_of(protocol.data, overrides);
  for (const Function& function : setup.program.functions) {
    if (!function.name.starts_with("evaluate")) continue;
    if (reads_labels(function)) refuse("its predictions depend on the labels of the rows that it scores");
    if (!function.assignments.empty()) refuse("it changes its state while it is scored");
  }
  return setup.program;
}

std::vector<std::string> ranking_flags(const Protocol& protocol, const Path& source, const RecipeFacts& recipe,
                                       const Path& folder) {
  std::vector<std::string> flags{"-m",
                                 protocol.data,
                                 "-o",
                                 "runner.model=" + (source / kRecipeFile).string(),
                                 "runner.model_save_path=" + folder.string(),
                                 "runner.infer_load_path=" + folder.string(),
                                 "runner.refit=False",
                                 "runner.infer_start_epoch=",
                                 "runner.infer_end_epoch="};
  std::ranges::copy(overrides_of(recipe.hypers), std::back_inserter(flags));
  return flags;
}

double ranking_score(const Protocol& protocol, const Json& results) {
  if (!results.at(protocol.metric).is_number()) fail("the rows have no {}, since all have one label", protocol.metric);
  return protocol.metric == "auc" ? 1 - results["auc"].get<double>() : results["loss"].get<double>();
}

void read_ranking_run(const Protocol& protocol, const Path& folder, const Json& ending, Run& run) {
  const std::optional<rows::SavedRun> saved = rows::latest_run_in(folder);
  if (!saved || saved->best_epoch < 0) fail("{}: the run has saved no epoch", folder.string());
  run.val_bpb = ranking_score(protocol, saved->epochs.at(saved->best_epoch).at("validation"));
  run.steps = saved->steps;
  run.memory_mb = ending.at("peak_memory_mb");
  run.parameters_m = ending.at("num_params_M");
  run.epochs = std::ssize(saved->epochs);
  double samples = run.training_seconds = 0;
  for (const Json& epoch : saved->epochs) {
    samples += epoch.at("samples").get<double>();
    run.training_seconds += epoch.at("seconds").get<double>();
    if (epoch.at("epoch") != saved->best_epoch) std::filesystem::remove_all(folder / to_text(epoch["epoch"]));
  }
  run.tokens_per_second = samples / run.training_seconds;
}

}  // namespace scoria::research
