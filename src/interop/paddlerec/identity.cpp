#include "interop/paddlerec/identity.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/hash.h"
#include "data/row_text.h"
#include "data/written_number.h"
#include "data/yaml_file.h"
#include "interop/paddlerec/encoding.h"

namespace scoria::paddlerec {
namespace {

constexpr const char* kLazyKey = "hyper_parameters.optimizer.lazy_mode";
constexpr const char* kNewRunAdvice = "runner.model_init_path starts a new run from an epoch's weights.";

// The stock models' keys that scoring does not read.
constexpr std::array<std::string_view, 8> kOnlyForTraining{
    "hyper_parameters.id_dropout",    "hyper_parameters.dropout_rate",    "hyper_parameters.drop_prob",
    "hyper_parameters.rows.training", "hyper_parameters.dropout",         "hyper_parameters.neg_samples",
    "hyper_parameters.pow_p",         "hyper_parameters.capsual.init_std"};

// A checkpoint has them only if its config did.
constexpr std::array kOptionalKeys{"hyper_parameters.optimizer.algorithm",  "hyper_parameters.optimizer.plateau_factor",
                                   "hyper_parameters.rows.training",        "hyper_parameters.rows.slot_sizes",
                                   "hyper_parameters.rows.slot_lengths",    "hyper_parameters.rows.slot_targets",
                                   "hyper_parameters.rows.labels",          "hyper_parameters.rows.label_means",
                                   "hyper_parameters.rows.label_deviations"};

bool is_of_network(const std::string& key) {
  return key.starts_with("hyper_parameters.") && !key.starts_with("hyper_parameters.optimizer.");
}

std::string as_written(const Json& value) { return value.is_string() ? value.get<std::string>() : to_text(value); }

// However each is spelt, as with 1, 1.0 and True.
bool is_same_value(const Json& first, const Json& second) {
  const auto number_of = [](const std::string& text) -> std::optional<double> {
    if (const std::optional<bool> truth = yaml_truth(text)) return *truth ? 1 : 0;
    return plain_number(text);
  };
  const std::optional<double> number = number_of(as_written(first));
  return first == second || (number && number == number_of(as_written(second)));
}

void require_same_settings(const Path& place, const SavedRun& saved, const Setup& setup,
                           const std::function<bool(const std::string&)>& matters, const char* advice) {
  Json settings = deciding_settings(setup);
  for (const char* key : kOptionalKeys) settings.emplace(key, nullptr);
  std::vector<std::string> differences;
  for (const auto& [key, value] : settings.items()) {
    const Json trained = saved.settings.value(key, Json());
    if (matters(key) && !is_same_value(trained, value))
      differences.push_back(fmt::format("{} = {}, not {}", key, as_written(trained), as_written(value)));
  }
  if (!differences.empty())
    refuse("{}: it was trained with {}\n{}", place.string(), fmt::join(differences, "; "), advice);
}

void require_same_encoding(const Json& trained, const Setup& setup, Part part) {
  const Json given = encoding_of_rows(setup, part);
  const auto differs = [&](const char* key) {
    return trained.contains(key) && given.contains(key) && trained[key] != given[key];
  };
  const std::string file = setup.rows(part).files[0];
  if (differs("columns")) {
    refuse(
        "{}: its ids and scales come from another {} than the model's training rows\nConvert its table with --like "
        "and the folder that the model was trained on.",
        file, kEncodingFile);
  }
  if (differs("criteo_hash")) {
    refuse(
        "{}: its reader hashes with {}, but that of the model's training rows with {}\nName the same reader for "
        "both, in runner.train_reader_path and runner.infer_reader_path.",
        file, as_written(given["criteo_hash"]), as_written(trained["criteo_hash"]));
  }
  // PaddleRec makes its slot text for this model with a dictionary, so no hash gives the same ids.
  if (setup.config.model() == "dcn_v2" && differs("is_raw_criteo"))
    refuse("{}: dcn_v2's slot text and raw Criteo have different ids; use the format of the training rows", file);
}

void require_same_meaning(const Path& place, const SavedRun& saved, const Setup& setup) {
  const Config& config = setup.config;
  if (config.is_stock() && saved.model != config.model())
    refuse("{}: it holds the model {}, not {}", place.string(), saved.model, config.model());
  const auto matters = [&](const std::string& key) {
    if (config.is_stock() && std::ranges::count(kOnlyForTraining, key) > 0) return false;
    return key == "runner.hash_ids" || (is_of_network(key) && saved.settings.contains(key));
  };
  require_same_settings(place, saved, setup, matters,
                        "Give the values that it was trained with, in the config or with -o.");
}

}  // namespace

Json deciding_settings(const Setup& setup) {
  const Config& config = setup.config;
  Json settings{{"runner.model", config.is_stock() ? config.model() : "a file with the digest " + setup.source_digest},
                {"runner.train_batch_size", setup.settings.sizes.train_batch}};
  for (const char* key : {"runner.seed", "runner.shuffle_buffer", "runner.batches_per_epoch"})
    settings[key] = config.integer(key);
  for (const char* key : {"runner.shuffle", "runner.drop_last", "runner.hash_ids", kLazyKey})
    settings[key] = config.flag(key);
  for (const char* key : {"hyper_parameters.optimizer.learning_rate", "hyper_parameters.optimizer.epsilon",
                          "hyper_parameters.optimizer.clip_by_norm"})
    settings[key] = config.number(key);
  for (const char* key : kOptionalKeys) {
    if (config.has(key)) settings[key] = config.text(key);
  }
  settings["runner.validation_data_dir"] = setup.has(Part::validation) ? "set" : "unset";
  for (const HyperInfo& hyper : setup.program.hypers) settings["hyper_parameters." + hyper.name] = hyper.value;
  return settings;
}

Json encoding_of_rows(const Setup& setup, Part part) {
  Json encoding = Json::object();
  if (setup.shape().is_retrieval()) return encoding;
  const RowOptions rows = setup.rows(part);
  if (const std::string columns = encoding_digest_of(rows.files[0]); !columns.empty()) encoding["columns"] = columns;
  const bool is_raw = first_format(rows) == RowFormat::criteo;
  encoding["is_raw_criteo"] = is_raw;
  if (is_raw) encoding["criteo_hash"] = rows.criteo_hash == CriteoHash::xxh32 ? "xxHash32" : "Python 2's hash";
  return encoding;
}

ModelOptions completed_by(const SavedRun& saved, ModelOptions options) {
  const Config config(options.config, options.overrides);
  if (config.model_name() != saved.model) return options;
  for (const auto& [key, value] : saved.settings.items()) {
    if ((is_of_network(key) || key == kLazyKey || key == kOptionalKeys[0]) && !config.is_given(key))
      options.overrides.push_back(fmt::format("{}={}", key, as_written(value)));
  }
  return options;
}

void require_fit_to_score(const Path& place, const SavedRun& saved, const Setup& setup) {
  require_same_model(place, saved, setup);
  require_same_encoding(saved.encoding, setup, Part::test);
}

void require_same_model(const Path& place, const SavedRun& saved, const Setup& setup) {
  require_same_meaning(place, saved, setup);
  if (saved.settings.value("runner.model", Json()) != deciding_settings(setup)["runner.model"]) {
    refuse("{}: it was trained with another model than {} now holds\nUse {} as it was then, or train again.",
           place.string(), setup.config.model(), saved.model);
  }
}

// A user's file may have been edited, since that is what a new run is for.
void require_fit_to_start_from(const Path& place, const SavedRun& saved, const Setup& setup) {
  require_same_meaning(place, saved, setup);
  require_same_encoding(saved.encoding, setup, Part::train);
}

void require_fit_to_resume(const Path& place, const SavedRun& saved, const Setup& setup) {
  require_same_settings(place, saved, setup, [](const std::string&) { return true; }, kNewRunAdvice);
  require_same_encoding(saved.encoding, setup, Part::train);
  if (saved.file_digests.empty()) return;
  const Json digests = setup.digests_of_files();
  for (const auto& [part, value] : digests.items()) {
    if (saved.file_digests.value(part, Json()) != value)
      refuse("{}: the {} files have changed since it was saved\n{}", place.string(), part, kNewRunAdvice);
  }
}

void require_validation_like_training(const Setup& setup) {
  if (setup.has(Part::validation)) require_same_encoding(encoding_of_rows(setup, Part::train), setup, Part::validation);
}

}  // namespace scoria::paddlerec
