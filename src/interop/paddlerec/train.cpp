#include "base/console.h"
#include "base/text.h"
#include "engine/device/world.h"
#include "interop/paddlerec/identity.h"
#include "interop/paddlerec/log.h"
#include "tasks/rows/training.h"

namespace scoria::paddlerec {
namespace {

void restore(const Setup& setup, const Path& folder, bool resumes, Training& training) {
  const std::map<std::string, SavedRun> saved = saved_runs_in(folder);
  if (resumes && !saved.empty()) {
    const std::string latest = latest_of(saved);
    require_fit_to_resume(folder / latest, saved.at(latest), setup);
    return training.resume(folder / latest, saved.at(latest));
  }
  if (resumes) note("{} has no checkpoint, so training starts afresh", folder.string());
  if (!setup.config.has("runner.model_init_path")) return;
  const Path start = setup.config.model_path("runner.model_init_path");
  const Path its_folder = is_checkpoint_file(start.filename()) ? start.parent_path() : start;
  if (is_checkpoint_folder(its_folder)) require_fit_to_start_from(start, read_saved_run(its_folder), setup);
  if (!is_checkpoint_folder(start)) refuse_pickles_in(start);
  training.start_from(start);
}

}  // namespace

Outcome train(const ModelOptions& model, const RunSpec& flags, bool resumes) {
  const std::unique_ptr<Device> device = open_rank_device(chosen_device(model), model.threads);
  const std::optional<SavedRun> saved =
      resumes ? latest_run_in(Config(model.config, model.overrides).model_path("runner.model_save_path"))
              : std::nullopt;
  const World& world = World::current();
  const Setup setup(saved ? completed_by(*saved, model) : model, device->target().fastest_precision, world.size(),
                    !flags.sinks.gradients.empty());
  const Config& config = setup.config;
  const ModelSizes& sizes = setup.settings.sizes;
  if (setup.settings.patience > 0 && !setup.has(Part::validation))
    config.reject("runner.early_stop_patience", "it needs rows to judge by, in runner.validation_data_dir");
  if (setup.settings.plateau_factor != 1 && !setup.has(Part::validation))
    config.reject("hyper_parameters.optimizer.plateau_factor",
                  "it needs rows to judge by, in runner.validation_data_dir");
  if (setup.settings.refits && setup.shape().labels.empty()) config.reject("runner.refit", "it needs rows with labels");
  if (config.flag("runner.refit") && !setup.settings.refits)
    note("runner.refit is skipped, since it needs validation rows and a run with no runner.model_init_path");
  const RunSpec spec = setup.spec(flags);
  TrainingData data(setup, spec.seed);
  if (data.first_rows() < sizes.train_batch && setup.settings.drops_last)
    config.reject("runner.drop_last", "the data has {}, and a batch has {}", count_of(data.first_rows(), "row"),
                  sizes.train_batch);
  require_validation_like_training(setup);
  std::vector<std::string> functions{"init", "init_state", "settle"};
  for (const Part part : {Part::train, Part::validation}) {
    if (part == Part::train || setup.has(part)) std::ranges::copy(setup.functions(part), std::back_inserter(functions));
  }
  Trainer trainer(spec, setup.plan(device->target(), functions, world.rank(), world.size()), *device,
                  log_view(setup.model));
  const std::map<std::string, const char*> algorithms{
      {"adam", "every-row Adam"}, {"lazy_adam", "lazy Adam"}, {"sgd", "SGD"}, {"adagrad", "Adagrad"}};
  note("{}: {} parameters, batches of {}, {}, in {} on {}{}", config.model_name(),
       with_commas(count_parameters(setup.program)), sizes.train_batch, algorithms.at(setup.model.algorithm),
       setup.precision(), device->description(), world.size() > 1 ? ", " + count_of(world.size(), "rank") : "");
  Training training(setup, data, trainer,
                    {.model = config.model_name(),
                     .settings = deciding_settings(setup),
                     .encoding = encoding_of_rows(setup, Part::train)});
  restore(setup, spec.saving.folder, resumes, training);
  return training.run();
}

}  // namespace scoria::paddlerec
