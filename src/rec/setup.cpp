#include "rec/setup.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/console.h"
#include "base/environment.h"
#include "base/hash.h"
#include "engine/device/gpu/gpu_device.h"
#include "rec/demo.h"
#include "rec/python_files.h"
#include "train/agreement.h"

namespace scoria::rec {
namespace {

// A smaller table costs less to hold on every rank than its rows would to send.
constexpr int64_t kLargeTableElements = 1 << 16;

const char* key_of(Part part) {
  return std::array{"runner.train_data_dir", "runner.validation_data_dir", "runner.test_data_dir"}.at(
      static_cast<size_t>(part));
}

RecordingRequest request_for(const Config& config, const ModelOptions& options, DType usual_precision, int ranks,
                             bool keeps_gradients) {
  // Under PaddleRec's fleet, each worker has a batch of that size.
  const int64_t batches = config.flag("runner.use_fleet") ? ranks : 1;
  return {.model = config.model(),
          .hypers = config.hypers(),
          .train_batch = batches * config.integer("runner.train_batch_size"),
          .infer_batch = config.integer("runner.infer_batch_size"),
          .top_n = options.top_n,
          .is_bf16 = options.precision == "auto" ? usual_precision == DType::bf16 : options.precision == "bf16",
          .is_lazy = config.flag("hyper_parameters.optimizer.lazy_mode"),
          .keeps_gradients = keeps_gradients,
          .table_deviation = config.number("hyper_parameters.table_init_std"),
          .clip_norm = config.number("hyper_parameters.optimizer.clip_by_norm")};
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

Setup::Setup(const ModelOptions& options, DType usual_precision, int ranks, bool keeps_gradients)
    : config(options.config, options.overrides),
      request(request_for(config, options, usual_precision, ranks, keeps_gradients)) {
  require_stock_python(config);
  const BuiltRecipe recipe =
      config.is_stock() ? BuiltRecipe(BuiltRecipe::Stock{"rec/" + config.model()}) : BuiltRecipe(Path(config.model()));
  model = record_model(recipe, request);
  config.check_keys(model.program.hypers, /*warns=*/is_first_rank());
  for (const auto& [path, text] : recipe.source().files) source_digest = digest(source_digest + text);
  if (config.is_demo())
    write_demo(model.shape, config.integer("runner.demo_rows"), demo_.emplace(scoria_home() / "work").path());
}

PlannedRun Setup::plan(Target target, const std::vector<std::string>& functions, int rank, int ranks) const {
  // A sample is one short row, so a batch stays in the cache whole.
  target.batch_block_rows = 0;
  if (ranks == 1) {
    PlannedRun run{model.program, compile(model.program, target, functions)};
    for (const StateInfo& state : model.program.state) run.shards[state.name] = {state.shape, Dims(state.shape.size())};
    return run;
  }
  Layout layout{.mesh = {.replicate = ranks}};
  for (const StateInfo& state : model.program.state) {
    if (model.tables.contains(state.name) && product(state.shape) >= kLargeTableElements)
      layout.tables.insert(state.name);
  }
  return plan_rank(model.program, layout, rank, target, functions);
}

bool Setup::has(Part part) const { return demo_ || config.has(key_of(part)); }

RowOptions Setup::rows(Part part) const {
  const bool trains = part == Part::train;
  const bool is_generated = demo_ && !config.has(key_of(part));
  return {.shape = model.shape,
          .files =
              row_files(is_generated ? *demo_ / (trains ? kDemoTraining : kDemoTest) : config.input_path(key_of(part))),
          .batch = trains ? request.train_batch : request.infer_batch,
          .needs_labels = part != Part::test || config.flag("runner.infer_labels"),
          .hashes_ids = config.flag("runner.hash_ids"),
          .criteo_hash = config.reader(trains) == "benchmark_reader" ? CriteoHash::xxh32 : CriteoHash::python2,
          .shuffled_rows = trains && config.flag("runner.shuffle") ? config.integer("runner.shuffle_buffer") : 0};
}

std::unique_ptr<BatchSource> Setup::open(Part part) const {
  return shape().is_retrieval() ? stream_histories(rows(part)) : stream_rows(rows(part));
}

}  // namespace scoria::rec
