#include "interop/paddlerec/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/console.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/written_number.h"
#include "data/yaml_file.h"
#include "report/escape.h"
#include "train/registry.h"

namespace scoria::paddlerec {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHyperPrefix = "hyper_parameters.";

// The types are those of hyperparameters.
struct Key {
  std::string_view name, type, usual;
  double least = 0;
};

constexpr auto kKeys = std::to_array<Key>({
    {"runner.model", "text"},
    {"runner.use_gpu", "bool", "False"},
    {"runner.use_xpu", "bool", "False"},
    {"runner.use_npu", "bool", "False"},
    {"runner.seed", "int", "12345"},
    {"runner.train_data_dir", "text"},
    {"runner.validation_data_dir", "text"},
    {"runner.test_data_dir", "text"},
    {"runner.train_reader_path", "text", "reader"},
    {"runner.infer_reader_path", "text", "reader"},
    {"runner.reader_type", "text", "QueueDataset"},
    {"runner.pipe_command", "text"},
    {"runner.ignore_python", "bool", "False"},
    {"runner.use_fleet", "bool", "False"},
    {"runner.sync_mode", "text"},
    {"runner.hash_ids", "bool", "False"},
    {"runner.shuffle", "bool", "False"},
    {"runner.shuffle_buffer", "int", "131072", 1},
    {"runner.drop_last", "bool", "False"},
    {"runner.demo_rows", "int", "40000", 10},
    {"runner.train_batch_size", "int", "512", 1},
    {"runner.infer_batch_size", "int", "512", 1},
    {"runner.batches_per_epoch", "int", "1000", 1},
    {"runner.epochs", "int", "1", 1},
    {"runner.early_stop_patience", "int", "0"},
    {"runner.refit", "bool", "False"},
    {"runner.print_interval", "int", "10", 1},
    {"runner.model_save_path", "text", "model_output"},
    {"runner.async_checkpoints", "bool", "False"},
    {"runner.use_visual", "bool", "False"},
    {"runner.model_init_path", "text"},
    {"runner.infer_load_path", "text"},
    {"runner.infer_start_epoch", "int", "0"},
    {"runner.infer_end_epoch", "int", "2147483647"},
    {"runner.infer_labels", "bool", "True"},
    {"runner.word_count_dict_path", "text"},
    {"runner.word_id_dict_path", "text"},
    {"runner.models_beside_config", "bool", "False"},
    {"hyper_parameters.rows.training", "int", "0"},
    {"hyper_parameters.rows.slot_sizes", "text"},
    {"hyper_parameters.rows.slot_lengths", "text"},
    {"hyper_parameters.rows.slot_targets", "text"},
    {"hyper_parameters.rows.labels", "text", "click"},
    {"hyper_parameters.rows.label_means", "text"},
    {"hyper_parameters.rows.label_deviations", "text"},
    {"hyper_parameters.optimizer.algorithm", "text"},
    {"hyper_parameters.optimizer.plateau_factor", "float", "1", 1e-6},
    {"hyper_parameters.optimizer.learning_rate", "float", "0.001"},
    {"hyper_parameters.optimizer.epsilon", "float", "1e-8", 1e-30},
    {"hyper_parameters.optimizer.lazy_mode", "bool", "False"},
    {"hyper_parameters.optimizer.adam_lazy_mode", "bool", "False"},
    {"hyper_parameters.optimizer.clip_by_norm", "float", "-1"},
    {"hyper_parameters.table_init_std", "float", "0"},
});

// PaddleRec's own, which are meant to change no result. Two do there, by faults that Scoria does not copy: without
// use_auc its AUC runs on over the epochs, and each of num_workers reads every row.
constexpr std::array kInertKeys{"runner.use_auc",
                                "runner.auc_num",
                                "runner.use_inference",
                                "runner.inference",
                                "runner.save_inference_feed_varnames",
                                "runner.save_inference_fetch_varnames",
                                "runner.model_path",
                                "runner.infer_reader_type",
                                "runner.dataset_debug",
                                "runner.geo_step",
                                "runner.split_file_list",
                                "runner.thread_num",
                                "runner.num_workers",
                                "hyper_parameters.optimizer.class",
                                "hyper_parameters.optimizer.strategy",
                                "hyper_parameters.distributed_embedding",
                                "hyper_parameters.l2_reg_cross",
                                "hyper_parameters.dnn_use_bn",
                                "hyper_parameters.clip_by_norm",
                                "hyper_parameters.num_field"};

// Other names that PaddleRec has for a key.
constexpr std::array<std::pair<const char*, const char*>, 2> kAliases{
    {{"hyper_parameters.optimizer.learning_rate_base_lr", "hyper_parameters.optimizer.learning_rate"},
     {"runner.counterfact_mode", "hyper_parameters.counterfact_mode"}}};

constexpr std::array<std::pair<const char*, const char*>, 13> kDemo{
    {{"runner.epochs", "2"},
     {"runner.train_batch_size", "256"},
     {"runner.batches_per_epoch", "150"},
     {"runner.print_interval", "50"},
     {"runner.model_save_path", "output_model_demo"},
     {"hyper_parameters.optimizer.learning_rate", "0.002"},
     {"hyper_parameters.table_init_std", "0.05"},
     {"hyper_parameters.sparse_feature_number", "5201"},
     {"hyper_parameters.is_Stacked", "True"},
     {"hyper_parameters.use_low_rank_mixture", "True"},
     {"hyper_parameters.low_rank", "256"},
     {"hyper_parameters.item_count", "2001"},
     {"hyper_parameters.feature_size", "20"}}};

std::string_view last_part(std::string_view key) { return key.substr(key.rfind('.') + 1); }

}  // namespace

Config::Config(const Path& file, const std::vector<std::string>& overrides) : file_(file) {
  for (const auto& [key, value] : file.empty() ? std::map<std::string, YamlValue>() : read_flat_yaml(file)) {
    if (!value.text.empty() || key.ends_with("sizes")) values_[key] = {value.text, Value::From::file, value.line};
  }
  for (const std::string& word : overrides) apply_override(word);
  for (const auto& [alias, key] : kAliases) {
    const auto given = values_.extract(alias);
    if (given && (!has(key) || given.mapped().from == Value::From::override)) values_[key] = given.mapped();
  }
  is_demo_ = file.empty() && !has("runner.train_data_dir") && !has("runner.test_data_dir");
  for (const auto& [key, text] : kDemo) {
    if (is_demo_) values_.try_emplace(key, Value{text, Value::From::implied});
  }
  for (const Key& key : kKeys) check_value(std::string(key.name), key.type, key.least);
  for (const char* key : {"runner.use_xpu", "runner.use_npu"}) {
    if (flag(key)) reject(key, "Scoria runs on AMD and NVIDIA GPUs, and on CPUs");
  }
  choose_model();
  if (is_static()) follow_static_trainer();
}

bool Config::is_static() const {
  return has("runner.reader_type") || has("runner.pipe_command") || has("runner.model_path") ||
         flag("hyper_parameters.optimizer.adam_lazy_mode");
}

void Config::follow_static_trainer() {
  if (const std::string mode = text("runner.sync_mode"); mode == "geo" || mode == "heter" || mode == "gpubox")
    reject("runner.sync_mode",
           "Scoria has no parameter server; -o runner.sync_mode=sync trains with all ranks in step");
  // The others' static_model.py asks for lazy Adam, whatever the config says.
  if (model_ != "mind" && model_ != "dcn_v2")
    values_.try_emplace("hyper_parameters.optimizer.lazy_mode", Value{"True", Value::From::implied});
}

std::string Config::reader_key(bool trains) const {
  if (!trains) return "runner.infer_reader_path";
  const std::string type = text("runner.reader_type");
  const bool is_piped = has("runner.pipe_command") && (type == "QueueDataset" || type == "InmemoryDataset");
  return is_piped ? "runner.pipe_command" : "runner.train_reader_path";
}

std::string Config::reader(bool trains) const {
  const std::string key = reader_key(trains);
  if (key != "runner.pipe_command") return text(key);
  const std::vector<std::string> words = split(text(key), ' ');
  const bool is_one_script = words.size() == 2 && Path(words[1]).extension() == ".py";
  return is_one_script ? Path(words[1]).stem().string() : text(key);
}

void Config::apply_override(const std::string& word) {
  const size_t equals = word.find('=');
  if (equals == std::string::npos || equals == 0)
    refuse("-o {}: expected KEY=VALUE, as in runner.epochs=3", one_line(word));
  std::string text(trimmed(std::string_view(word).substr(equals + 1)));
  const std::string key(trimmed(std::string_view(word).substr(0, equals)));
  if (key.starts_with(kHyperPrefix) && text.starts_with('[') && text.ends_with(']'))
    std::erase_if(text, [](char letter) { return letter == '[' || letter == ']' || letter == ' '; });
  values_[key] = {text, Value::From::override};
  if (text.empty() && key.starts_with("runner.")) values_.erase(key);
}

void Config::choose_model() {
  const std::string folder = fs::absolute(file_.empty() ? "." : file_).lexically_normal().parent_path().filename();
  model_ = has("runner.model") ? text("runner.model") : file_.empty() ? "dnn" : folder;
  if (has("runner.model") && !is_stock()) model_ = input_path("runner.model");
  const std::vector<std::string> stock = stock_models(kRowsModel);
  if ((has("runner.model") && !is_stock()) || std::ranges::count(stock, model_) > 0) return;
  const std::string choices =
      fmt::format("Scoria has {}; runner.model may also name a .cpp file.", fmt::join(stock, ", "));
  if (has("runner.model")) reject("runner.model", "there is no model {}\n{}", quoted_excerpt(model_), choices);
  refuse("{}: its folder names the model, and there is no model {}\n{}", file_.string(), quoted_excerpt(model_),
         choices);
}

std::string Config::place_of(const std::string& key) const {
  if (!has(key)) return fmt::format("{}{}{}", file_.string(), file_.empty() ? "" : ": ", key);
  const Value& value = values_.at(key);
  return value.from == Value::From::file ? fmt::format("{}:{}: {}", file_.string(), value.line, one_line(key))
                                         : "-o " + one_line(key);
}

void Config::check_value(const std::string& key, std::string_view type, double least) const {
  if (!has(key)) return;
  const std::string& value = values_.at(key).text;
  const std::string from = std::isfinite(least) ? fmt::format(" from {}", least) : "";
  if (type == "bool" && !yaml_truth(value)) reject(key, "expected True or False, not {}", quoted_excerpt(value));
  if (type == "int" && !(whole_number<int32_t>(value) >= least))
    reject(key, "expected a whole number{} up to {}, not {}", from, with_commas(INT32_MAX), quoted_excerpt(value));
  const double real = value.find_first_of(", '") == std::string::npos ? written_number(value, '.').value_or(NAN) : NAN;
  if (type == "float" && (!std::isfinite(real) || real < least))
    reject(key, "expected a number{}, not {}", from, quoted_excerpt(value));
}

std::string Config::text(const std::string& key) const {
  const auto* known = std::ranges::find(kKeys, key, &Key::name);
  if (known == kKeys.end()) fail("the key {} is not declared", key);
  return has(key) ? values_.at(key).text : std::string(known->usual);
}

int64_t Config::integer(const std::string& key) const { return whole_number<int64_t>(text(key)).value(); }
double Config::number(const std::string& key) const { return written_number(text(key), '.').value(); }
bool Config::flag(const std::string& key) const { return yaml_truth(text(key)).value(); }

Path Config::input_path(const std::string& key) const {
  if (!has(key)) reject(key, "it is missing, and must name a file or a folder");
  Path given = text(key), from_config = file_.parent_path() / given;
  std::error_code error;
  if (fs::exists(from_config, error)) return from_config;
  if (values_.at(key).from == Value::From::override && fs::exists(given, error)) return given;
  reject(key, "there is no {}", from_config.string());
}

Path Config::model_path(const std::string& key) const {
  const bool is_beside = flag("runner.models_beside_config") && has(key) && values_.at(key).from == Value::From::file;
  return is_beside ? file_.parent_path() / text(key) : Path(text(key));
}

std::map<std::string, std::string> Config::hypers() const {
  std::map<std::string, std::string> result;
  for (const auto& [key, value] : values_) {
    // Only the model knows whether 1 is a number or a truth value.
    const std::optional<bool> truth = plain_number(value.text) ? std::nullopt : yaml_truth(value.text);
    if (key.starts_with(kHyperPrefix))
      result[key.substr(kHyperPrefix.size())] = truth ? fmt::format("{}", *truth) : value.text;
  }
  return result;
}

std::string Config::report_unread(const std::string& key, const std::vector<std::string>& known) const {
  // The right name may stand in the wrong section.
  std::vector<std::string> ends(known.size());
  std::ranges::transform(known, ends.begin(), last_part);
  const auto near = std::ranges::find(ends, closest_match(last_part(key), ends));
  const std::string message =
      fmt::format("{}: {} does not read this key{}", place_of(key), model_name(),
                  near == ends.end() ? "" : "; did you mean " + known[near - ends.begin()] + "?");
  // PaddleRec's own files have keys that nothing reads, but a mistyped override would train with the wrong value.
  if (near != ends.end() && values_.at(key).from == Value::From::override) return message + "\n";
  warn("{}", message);
  return "";
}

void Config::take_as_inert(const std::string& keys) {
  for (const std::string& name : split(keys, ' ')) {
    const auto value = values_.find(inert_keys_.emplace_back(std::string(kHyperPrefix) + name));
    if (value != values_.end() && value->second.from == Value::From::file && !has("runner.model")) values_.erase(value);
  }
}

void Config::check_keys(const std::vector<HyperInfo>& declared, const std::string& algorithm, bool warns) const {
  std::vector<std::string> known;
  for (const HyperInfo& hyper : declared)
    check_value(known.emplace_back(std::string(kHyperPrefix) + hyper.name), hyper.type, -INFINITY);
  if (!warns) return;
  if (flag("runner.use_fleet")) note("{}: ranks come from --ngpu N, mpirun or Slurm", place_of("runner.use_fleet"));
  for (const Key& key : kKeys) known.emplace_back(key.name);
  const size_t read = known.size();
  known.insert(known.end(), kInertKeys.begin(), kInertKeys.end());
  known.insert(known.end(), inert_keys_.begin(), inert_keys_.end());
  std::string mistyped;
  for (const auto& [key, value] : values_) {
    const size_t place = std::ranges::find(known, key) - known.begin();
    if (place == known.size() && value.from != Value::From::implied) mistyped += report_unread(key, known);
    if (place < read || place == known.size()) continue;
    if (key.ends_with(".class") && !algorithm.ends_with(lower_case(value.text))) {
      note("{}: the optimizer is {} whatever this says, as in PaddleRec; optimizer.algorithm changes it", place_of(key),
           algorithm.ends_with("adam") ? "Adam" : algorithm);
    } else if (value.from == Value::From::override) {
      note("{}: this key changes nothing here", place_of(key));
    }
  }
  if (!mistyped.empty()) refuse("{}", trimmed(mistyped));
}

}  // namespace scoria::paddlerec
