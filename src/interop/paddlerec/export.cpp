#include "interop/onnx/export.h"

#include <fmt/ranges.h>

#include "base/console.h"
#include "interop/paddlerec/identity.h"
#include "interop/paddlerec/saved_epochs.h"

namespace scoria::paddlerec {
namespace {

bool is_config(const Path& place) { return place.extension() == ".yaml" || place.extension() == ".yml"; }

bool is_epoch(const Path& place) {
  return is_checkpoint_folder(place) && try_parse_json(read_file(place / kCheckpointRecord)).contains("best_epoch");
}

Path epoch_at(const Path& place) {
  if (is_epoch(place)) return place;
  const Config config(is_config(place) ? place : Path(), {});
  const Path folder = is_config(place) ? folder_of_epochs(config) : place;
  return folder / std::to_string(epochs_to_score(config, folder, saved_epochs_in(folder)).back());
}

// A stock model needs no config, since its checkpoint has all its keys.
ModelOptions options_of(const Path& place, const SavedRun& saved) {
  if (is_config(place)) return completed_by(saved, {.config = place});
  if (saved.model.ends_with(".cpp"))
    refuse("{}: its model is the file {}, so name its config", place.string(), saved.model);
  return completed_by(
      saved, {.overrides = {"runner.model=" + saved.model, "runner.train_data_dir=.",
                            "runner.hash_ids=" + to_text(saved.settings.value("runner.hash_ids", Json(false)))}});
}

}  // namespace

bool is_trained_model(const Path& place) {
  std::error_code error;
  return is_config(place) || is_epoch(place) ||
         std::ranges::any_of(std::filesystem::directory_iterator(place, error),
                             [](const Path& entry) { return is_checkpoint_name(entry.filename()) && is_epoch(entry); });
}

Outcome export_onnx(const Path& place, const Path& out) {
  const Path epoch = epoch_at(place);
  const SavedRun saved = read_saved_run(epoch);
  if (saved.current.batches > 0) refuse("{}: that epoch is unfinished; name another's folder", epoch.string());
  const Setup setup(options_of(place, saved), DType::f32, 1);
  require_same_model(epoch, saved, setup);
  note("exporting {}", epoch.string());
  const BuiltRecipe recipe(kRowsModel, setup.settings.model);
  const auto record = [&](int64_t rows, int64_t /*positions*/) {
    ModelSizes sizes = setup.settings.sizes;
    sizes.infer_batch = rows;
    sizes.is_served = true;
    ModelFacts facts;
    return recipe.record(setup.settings.recording, sizes, facts);
  };
  onnx::Source source{record, 0, {"items", "scores"}};
  if (!setup.shape().is_retrieval())
    source = {record, 0, {"probabilities"}, {{"labels", fmt::format("{}", fmt::join(setup.shape().labels, ","))}}};
  const Path usual = std::filesystem::canonical(epoch).parent_path() / "onnx";
  return onnx::export_model(source, StoredTensors(epoch), out.empty() ? usual : out, "export of the run " + saved.run);
}

}  // namespace scoria::paddlerec
