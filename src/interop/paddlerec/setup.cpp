#include "interop/paddlerec/setup.h"

#include "base/text.h"
#include "data/written_number.h"
#include "engine/device/gpu/gpu_device.h"
#include "interop/paddlerec/python_files.h"
#include "train/agreement.h"

namespace scoria::paddlerec {
namespace {

DataPlace place_of(const Config& config, const char* key, bool trains) {
  DataPlace place{.is_given = config.has(key),
                  .criteo_hash = config.reader(trains) == "benchmark_reader" ? CriteoHash::xxh32 : CriteoHash::python2};
  place.refusal = failure_of([&] { place.path = config.input_path(key); });
  return place;
}

// One for each of `count`, or with none `usual` for each.
std::vector<double> numbers_of(const Config& config, const char* name, size_t count, double usual) {
  const std::string key = std::string("hyper_parameters.rows.") + name;
  std::vector<double> numbers;
  for (const std::string& entry : split(config.text(key), ','))
    numbers.push_back(plain_number(trimmed(entry)).value_or(NAN));
  if (numbers.empty()) numbers.resize(count, usual);
  if (numbers.size() != count || !std::ranges::all_of(numbers, [](double x) { return std::abs(x) < 1e30; }))
    config.reject(key, "expected {}, as scoria rec convert wrote them", count_of(count, "number"));
  return numbers;
}

// What `convert` has said of its rows. A history has its target's ids.
RowShape table_of(const Config& config) {
  RowShape table{.labels = split(config.text("hyper_parameters.rows.labels"), ',')};
  const size_t slots = split(config.text("hyper_parameters.rows.slot_sizes"), ',').size();
  const std::vector<double> sizes = numbers_of(config, "slot_sizes", slots, 0),
                            lengths = numbers_of(config, "slot_lengths", slots, 1),
                            targets = numbers_of(config, "slot_targets", slots, 0);
  const auto whole = [](double x) { return static_cast<int>(std::clamp<double>(x, 0, INT32_MAX - 1)); };
  for (int64_t i = 0, first_id = 1; std::cmp_less(i, slots); first_id += whole(sizes[i++]))
    table.fields.push_back(
        {std::to_string(i + 1), whole(sizes[i]) + 1, whole(lengths[i]), whole(targets[i]) - 1, first_id});
  for (RowField& field : table.fields) {
    if (!is_below(field.target, slots)) continue;
    field.count = table.fields[field.target].count;
    field.first_id = table.fields[field.target].first_id;
  }
  if (!config.has("hyper_parameters.rows.label_deviations")) return table;
  const std::vector<double> means = numbers_of(config, "label_means", table.labels.size(), 0);
  for (const double deviation : numbers_of(config, "label_deviations", table.labels.size(), 0))
    table.scales.push_back({means[table.scales.size()], deviation});
  return table;
}

Settings settings_of(const Config& config, const ModelOptions& options, DType usual_precision, int ranks,
                     bool keeps_gradients) {
  require_stock_python(config);
  // Under PaddleRec's fleet, each worker has a batch of that size.
  const int64_t batches = config.flag("runner.use_fleet") ? ranks : 1;
  const std::string algorithm = config.text("hyper_parameters.optimizer.algorithm");
  if (std::ranges::count(std::array{"", "adam", "sgd", "adagrad"}, algorithm) == 0)
    config.reject("hyper_parameters.optimizer.algorithm", "expected adam, sgd or adagrad");
  const auto dictionary = [&](const char* key) { return config.has(key) ? config.input_path(key) : Path(); };
  return {
      .model = config.model(),
      .recording = {.precision = precision_named(options.precision, {.fastest_precision = usual_precision}),
                    .settings = config.hypers(),
                    .keeps_gradients = keeps_gradients},
      .sizes = {.train_batch = batches * config.integer("runner.train_batch_size"),
                .infer_batch = config.integer("runner.infer_batch_size"),
                .top_n = options.top_n,
                .is_lazy = config.flag("hyper_parameters.optimizer.lazy_mode"),
                .table_deviation = config.number("hyper_parameters.table_init_std"),
                .clip_norm = config.number("hyper_parameters.optimizer.clip_by_norm"),
                .algorithm = algorithm,
                .table = table_of(config),
                .training_rows = config.integer("hyper_parameters.rows.training")},
      .epsilon =
          config.has("hyper_parameters.optimizer.epsilon") ? config.number("hyper_parameters.optimizer.epsilon") : 0,
      .data = {place_of(config, "runner.train_data_dir", true), place_of(config, "runner.validation_data_dir", false),
               place_of(config, "runner.test_data_dir", false)},
      .demo_rows = config.is_demo() ? config.integer("runner.demo_rows") : 0,
      .shuffled_rows = config.flag("runner.shuffle") ? config.integer("runner.shuffle_buffer") : 0,
      .batches_per_epoch = config.integer("runner.batches_per_epoch"),
      .hashes_ids = config.flag("runner.hash_ids"),
      .drops_last = config.flag("runner.drop_last"),
      .has_test_labels = config.flag("runner.infer_labels"),
      .epochs = config.integer("runner.epochs"),
      .patience = config.integer("runner.early_stop_patience"),
      // The first weights may be gone by then, if they were an earlier run's in the same folder.
      .refits = config.flag("runner.refit") && config.has("runner.validation_data_dir") &&
                !config.has("runner.model_init_path"),
      .told_every = config.integer("runner.print_interval"),
      .plateau_factor = config.number("hyper_parameters.optimizer.plateau_factor"),
      .word_counts = dictionary("runner.word_count_dict_path"),
      .word_ids = dictionary("runner.word_id_dict_path")};
}

}  // namespace

std::string chosen_device(const ModelOptions& options) {
  const Config config(options.config, options.overrides);
  if (options.device != "auto" || !config.has("runner.use_gpu")) return options.device;
  if (!config.flag("runner.use_gpu")) return "cpu";
  const gpu::Survey survey = gpu::survey_gpus();
  if (survey.best() != nullptr) return "auto";
  const std::vector<std::string> causes = survey.complaints();
  config.reject("runner.use_gpu",
                "no GPU can be used{}\nscoria doctor says why; -o runner.use_gpu=False runs on the CPU.",
                causes.empty() ? "" : ": " + causes[0]);
}

void refuse_pickles_in(const Path& checkpoint) {
  if (std::error_code error; std::filesystem::exists(checkpoint / "rec.pdparams", error))
    refuse("{}: it has PaddlePaddle's pickles, which Scoria does not read; train the model here", checkpoint.string());
}

Setup::Setup(Config read, const ModelOptions& options, DType usual_precision, int ranks, bool keeps_gradients)
    : scoria::rows::Setup(settings_of(read, options, usual_precision, ranks, keeps_gradients)),
      config(std::move(read)) {
  config.take_as_inert(model.inert_keys);
  settings.learning_rate = config.number("hyper_parameters.optimizer.learning_rate");
  config.check_keys(program.hypers, model.algorithm, /*warns=*/is_first_rank());
}

RunSpec Setup::spec(RunSpec flags) const {
  const Path folder = config.model_path("runner.model_save_path");
  flags.seed = config.integer("runner.seed");
  flags.saving.folder = folder;
  flags.saving.setting = "runner.model_save_path";
  flags.saving.is_async = config.flag("runner.async_checkpoints");
  flags.sinks.events = folder / "events.jsonl";
  flags.sinks.page = folder / "training.html";
  if (config.flag("runner.use_visual")) flags.sinks.tensorboard = folder / "tb";
  return flags;
}

}  // namespace scoria::paddlerec
