#include "interop/paddlerec/setup.h"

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

Settings settings_of(const Config& config, const ModelOptions& options, DType usual_precision, int ranks,
                     bool keeps_gradients) {
  require_stock_python(config);
  // Under PaddleRec's fleet, each worker has a batch of that size.
  const int64_t batches = config.flag("runner.use_fleet") ? ranks : 1;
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
                .clip_norm = config.number("hyper_parameters.optimizer.clip_by_norm")},
      .learning_rate = config.number("hyper_parameters.optimizer.learning_rate"),
      .epsilon = config.number("hyper_parameters.optimizer.epsilon"),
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
      .told_every = config.integer("runner.print_interval")};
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
  config.check_keys(program.hypers, /*warns=*/is_first_rank());
}

RunSpec Setup::spec(RunSpec flags) const {
  const Path folder = config.text("runner.model_save_path");
  flags.seed = config.integer("runner.seed");
  flags.saving.folder = folder;
  flags.saving.setting = "runner.model_save_path";
  flags.saving.is_async = config.flag("runner.async_checkpoints");
  flags.sinks.events = folder / "events.jsonl";
  if (config.flag("runner.use_visual")) flags.sinks.tensorboard = folder / "tb";
  return flags;
}

}  // namespace scoria::paddlerec
