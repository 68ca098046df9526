#include "interop/huggingface/saved_model.h"

#include "base/outputs.h"
#include "interop/huggingface/model_files.h"
#include "tasks/text/trained_model.h"

namespace scoria::huggingface {
namespace {

namespace fs = std::filesystem;
using namespace text;

// Caches come in multiples of this, so that most prompts find their kernels compiled.
constexpr int64_t kCachePositions = 256;

// A flag comes before the model's own generation settings.
SampleOptions with_settings(SampleOptions options, const ModelSettings& settings) {
  const auto number = [&](const char* key) {
    const Json value = settings.generation(key);
    return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
  };
  if (!options.temperature) options.temperature = settings.generation("do_sample") == false ? 0 : number("temperature");
  if (!options.top_p) options.top_p = number("top_p");
  if (!options.top_k)
    options.top_k = static_cast<int64_t>(std::clamp<double>(number("top_k").value_or(0), 0, INT32_MAX));
  options.repetition_penalty = number("repetition_penalty").value_or(1);
  options.end_tokens = settings.end_tokens();
  check(options);
  return options;
}

// All checkpoints of a job share one, so that a later export may replace an earlier.
std::string role_of_export(const Path& folder) {
  const Path whole = fs::canonical(folder);
  return "export of " + (is_checkpoint_folder(folder) ? whole.parent_path() : whole).string();
}

}  // namespace

Outcome sample_saved_model(const Path& folder, const SampleOptions& given, const std::string& precision,
                           Device& device) {
  const Architecture model = architecture_in(folder / "config.json");
  const StoredTensors tensors = open_weights(model, folder);
  const Tokenizer tokenizer = Tokenizer::load(folder);
  const SampleOptions options = with_settings(given, ModelSettings(folder));
  const int64_t positions = 1 + std::ssize(tokenizer.encode(options.prompt)) + options.tokens;
  const bool is_narrow = precision_named(precision, device.target()) == DType::bf16;
  RunSettings settings{.hypers = model.hypers(),
                       .precision = is_narrow ? "bf16" : "fp32",
                       .vocab = model.vocab,
                       .seq_len = std::min(round_up(positions, kCachePositions), model.reach()),
                       .batch_size = 1};
  settings.total_batch_size = settings.seq_len;
  settings.hypers["bf16_weights"] = fmt::format("{}", is_narrow);
  const Program program = record(BuiltRecipe(kTextModel, model.names().recipe), settings, Use::sampling);
  Session session(compile(program, device.target(), sampling_functions()), device);
  load_state(tensors, program, {}, session, is_saved);
  return sample_text(session, settings, tokenizer, options);
}

Outcome export_saved_model(const Path& folder, const Path& out) {
  const std::string role = role_of_export(folder);
  const Architecture model = architecture_in(folder / "config.json");
  const StoredTensors tensors = open_weights(model, folder);
  if (const std::string obstacle = obstacle_to_export(model); !obstacle.empty())
    refuse("{}: {}", folder.string(), obstacle);
  const Tokenizer tokenizer = Tokenizer::load(folder);
  const DType dtype = dtype_to_export(model.weights_dtype);
  const std::vector<Path> earlier = model_files_in(out);
  for (const Path& file : earlier) require_replaceable(file, role, model_files_in(folder));
  // Each file is known as an output before it has its name, so that an interrupted export can be run again.
  const TemporaryDirectory draft(out);
  std::vector<Path> files = write_weights(tensors, dtype, draft.path());
  for (const Path& file : write_description(model, tokenizer, ModelSettings(folder), dtype, draft.path()))
    files.push_back(file);
  for (const Path& file : files) remember_output(file, role);
  for (Path& file : files) {
    fs::rename(file, out / file.filename());
    file = out / file.filename();
  }
  // One that is left over would be read as part of this model.
  for (const Path& file : earlier) {
    if (std::ranges::count(files, file) == 0) fs::remove(file);
  }
  return outcome_of_export(files);
}

}  // namespace scoria::huggingface
