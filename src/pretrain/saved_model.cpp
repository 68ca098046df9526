#include "pretrain/saved_model.h"

#include "pretrain/checkpoints.h"
#include "train/trained_model.h"

namespace scoria::pretrain {
namespace {

namespace fs = std::filesystem;

// The hub's usual limit.
constexpr int64_t kMostFileBytes = 5'000'000'000;
// Caches come in multiples of this, so that most prompts find their kernels compiled.
constexpr int64_t kCachePositions = 256;

bool is_model(const Path& folder) {
  std::error_code error;
  // A recipe's export has a config.json too.
  return fs::exists(folder / "config.json", error) && !fs::exists(folder / "recipe.cpp", error);
}

Tokenizer tokenizer_in(const Path& folder) { return Tokenizer::load(folder / "tokenizer.json"); }

void write_json(const Path& file, const Json& json) { write_file(file, json.dump(2) + "\n"); }

}  // namespace

std::optional<Path> find_saved_model(const Path& path) {
  if (is_model(path)) return path;
  for (const Path& folder : {path, path / "checkpoint"}) {
    if (const std::map<int64_t, Path> saved = checkpoints_in(folder); !saved.empty()) return saved.rbegin()->second;
  }
  return std::nullopt;
}

Outcome sample_saved_model(const Path& folder, const SampleOptions& options, const std::string& precision,
                           Device& device) {
  check(options);
  progress_in(folder);
  const StoredTensors tensors(folder);
  const Architecture model = architecture_in(folder / "config.json");
  const Tokenizer tokenizer = tokenizer_in(folder);
  const int64_t positions = 1 + std::ssize(tokenizer.encode(options.prompt)) + options.tokens;
  const bool is_narrow = precision == "auto" ? device.target().fastest_precision == DType::bf16 : precision == "bf16";
  RunSettings settings{.hypers = model.hypers(),
                       .precision = is_narrow ? "bf16" : "fp32",
                       .vocab = model.vocab,
                       .seq_len = std::min(round_up(positions, kCachePositions), model.longest_context),
                       .batch_size = 1};
  settings.total_batch_size = settings.seq_len;
  settings.hypers["bf16_weights"] = fmt::format("{}", is_narrow);
  const Program program = BuiltRecipe(BuiltRecipe::Stock{"llama"}).record(settings);
  Session session(compile(program, device.target(), {sampling_function(program)}), device);
  for (const Slot& slot : slots_of(program, session, {StateKind::parameter})) tensors.load(slot, {}, session);
  return sample_text(session, settings, tokenizer, options);
}

Outcome export_saved_model(const Path& folder, const Path& out) {
  progress_in(folder);
  const StoredTensors tensors(folder);
  const Architecture model = architecture_in(folder / "config.json");
  const Tokenizer tokenizer = tokenizer_in(folder);
  const DType dtype = dtype_to_export(model.weights_dtype);
  make_directories(out);
  const Path earlier = out / "model.safetensors";
  const bool is_earlier_export = fs::exists(earlier) && SafetensorsFile(earlier).has_checksum() && !progress_in(out);
  if (!fs::is_empty(out) && !is_earlier_export)
    refuse("{}: it is not empty, and is not from an export; choose another --out", out.string());
  std::vector<Path> files = write_weights(tensors, dtype, out);
  for (const Path& file : write_description(model, tokenizer, dtype, out)) files.push_back(file);
  return outcome_of_export(files);
}

DType dtype_to_export(const std::string& name) {
  return name == "bfloat16" ? DType::bf16 : name == "float16" ? DType::f16 : DType::f32;
}

std::vector<Path> write_weights(const StoredTensors& tensors, DType dtype, const Path& folder) {
  std::vector<std::vector<TensorSource>> groups(1);
  int64_t total = 0, in_group = 0;
  for (const std::string& name : tensors.names()) {
    if (!name.ends_with(".weight")) continue;
    const TensorSource tensor = tensors.source(name, dtype);
    if (in_group > 0 && in_group + tensor.bytes() > kMostFileBytes) {
      groups.emplace_back();
      in_group = 0;
    }
    groups.back().push_back(tensor);
    in_group += tensor.bytes();
    total += tensor.bytes();
  }
  std::vector<Path> files;
  Json index{{"metadata", {{"total_size", total}}}};
  for (const std::vector<TensorSource>& group : groups) {
    const std::string name = groups.size() == 1
                                 ? "model.safetensors"
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", files.size() + 1, groups.size());
    write_safetensors(files.emplace_back(folder / name), group, {{"format", "pt"}});
    for (const TensorSource& tensor : group) index["weight_map"][tensor.name] = name;
  }
  write_json(files.emplace_back(folder / "model.safetensors.index.json"), index);
  return files;
}

std::vector<Path> write_description(const Architecture& model, const Tokenizer& tokenizer, DType dtype,
                                    const Path& folder) {
  Json config = model.config();
  config["torch_dtype"] = dtype == DType::bf16 ? "bfloat16" : dtype == DType::f16 ? "float16" : "float32";
  config["bos_token_id"] = tokenizer.bos();
  config["eos_token_id"] = tokenizer.vocabulary().eos != kNoToken ? tokenizer.vocabulary().eos : tokenizer.bos();
  std::vector<Path> files = tokenizer.export_to(folder);
  write_json(files.emplace_back(folder / "config.json"), config);
  write_json(files.emplace_back(folder / "tokenizer_config.json"), {{"tokenizer_class", "PreTrainedTokenizerFast"}});
  return files;
}

}  // namespace scoria::pretrain
