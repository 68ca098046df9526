#include <algorithm>

#include "base/console.h"
#include "base/outputs.h"
#include "base/text.h"
#include "interop/paddlerec/identity.h"
#include "interop/paddlerec/log.h"
#include "interop/paddlerec/saved_epochs.h"
#include "tasks/rows/evaluation.h"
#include "tasks/rows/report.h"
#include "train/agreement.h"

namespace scoria::paddlerec {
namespace {

namespace fs = std::filesystem;

constexpr const char *kPredictionsRole = "predictions of rec infer", *kReportRole = "report of rec infer";

bool is_input(const Path& file, const Setup& setup) {
  std::error_code error;
  const auto is_it = [&](const Path& input) { return fs::equivalent(input, file, error); };
  for (const Part part : {Part::train, Part::validation, Part::test}) {
    // Scoring needs no training rows, so they may be missing.
    bool is_data = false;
    failure_of([&] { is_data = std::ranges::any_of(setup.rows(part).files, is_it); });
    if (is_data) return true;
  }
  return is_it(setup.config.file()) || is_it(setup.config.model()) || is_checkpoint_file(file.filename());
}

Path output_file(const std::string& flag, const std::string& given, const Path& usual, const Setup& setup) {
  const Path file = given.empty() ? usual : Path(given);
  std::error_code error;
  if (fs::exists(file, error) && !fs::is_regular_file(file, error))
    refuse("{} {}: it must be a plain file", flag, file.string());
  if (is_input(file, setup)) refuse("{} {}: that is the data, the config or a checkpoint", flag, file.string());
  if (is_first_rank() && file.has_parent_path()) make_directories(file.parent_path());
  return fs::weakly_canonical(fs::absolute(file), error);
}

}  // namespace

Outcome infer(const ModelOptions& model, const InferOptions& options) {
  const std::unique_ptr<Device> device = open_rank_device(chosen_device(model), model.threads);
  const Config config(model.config, model.overrides);
  const Path folder = folder_of_epochs(config);
  const std::map<std::string, SavedRun> saved = saved_epochs_in(folder);
  const SavedRun& latest = saved.at(latest_of(saved));
  const Setup setup(completed_by(latest, model), DType::f32, World::current().size());
  require_fit_to_score(folder, latest, setup);
  const std::vector<int64_t> epochs = epochs_to_score(config, folder, saved);
  // Most faults of the data then show before the device has any work.
  RowBatch first;
  setup.open(Part::test)->next(first);
  const Path predictions_file = output_file("--predictions", options.predictions, folder / "predictions.txt", setup);
  const Path report_file = output_file("--report", options.report, folder / "report.html", setup);
  if (predictions_file == report_file) refuse("--predictions and --report name the same file");
  on_first_rank([&] {
    if (!options.predictions.empty()) require_replaceable(predictions_file, kPredictionsRole);
    if (!options.report.empty()) require_replaceable(report_file, kReportRole);
  });
  std::optional<AtomicFile> predictions;
  if (is_first_rank()) predictions.emplace(predictions_file);

  PlannedRun planned =
      setup.plan(device->target(), setup.functions(Part::test), World::current().rank(), World::current().size());
  Session session(with_kernels_compiled(std::move(planned.plan), *device), *device);
  EventStream events(log_view(setup.model));
  Json scored = Json::array();
  std::vector<LabelCurves> curves;
  for (const int64_t epoch : epochs) {
    log_line(fmt::format("load model epoch {}", epoch));
    load_checkpoint(folder / std::to_string(epoch), planned.program, planned.shards, session, /*with_optimizer=*/false);
    Evaluation evaluation(setup, Part::test, session,
                          {&events, epoch, epoch == epochs.back() && predictions ? &*predictions : nullptr});
    scored.emplace_back(Json{{"epoch", epoch}}).update(evaluation.result());
    curves.clear();
    for (RankingMetrics& task : evaluation.tasks())
      curves.push_back({setup.shape().labels[curves.size()], task.roc.curve(), task.reliability()});
  }
  if (!is_first_rank()) return {};
  renew_output(predictions_file, kPredictionsRole, [&] { predictions->commit(); });
  const std::string failure = failure_of([&] {
    renew_output(report_file, kReportRole, [&] { write_file(report_file, report_page(latest, scored, curves)); });
  });
  const Json result{{"model", config.model_name()},
                    {"epochs", scored},
                    {"predictions", predictions_file.string()},
                    {"report", failure.empty() ? Json(report_file.string()) : Json()},
                    {"device", device->kind()},
                    {"precision", setup.precision()},
                    {"world_size", World::current().size()}};
  const std::string files = fmt::format("predictions of epoch {}: {}\n{}", epochs.back(), predictions_file.string(),
                                        failure.empty() ? "report: " + report_file.string() + "\n" : "");
  // The model's folder may well be read-only.
  if (!failure.empty() && options.report.empty()) warn("{}; --report names another place", failure);
  return {table_of_epochs(scored).text() + files, to_text(result), options.report.empty() ? "" : failure};
}

}  // namespace scoria::paddlerec
