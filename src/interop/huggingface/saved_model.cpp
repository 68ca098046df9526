#include "interop/huggingface/saved_model.h"

#include "base/outputs.h"
#include "interop/huggingface/model_files.h"
#include "tasks/text/trained_model.h"

namespace scoria::huggingface {

namespace fs = std::filesystem;
using namespace text;

std::string role_of_export(const Path& folder) {
  const Path whole = fs::canonical(folder);
  return "export of " + (is_checkpoint_folder(folder) ? whole.parent_path() : whole).string();
}

StoredModel open_saved_model(const Path& folder, const std::string& precision, const Target& target) {
  const Architecture model = architecture_in(folder / "config.json");
  const Adapters adapters = adapters_in(folder);
  const auto tensors = std::make_shared<StoredTensors>(open_weights(model, folder, adapters));
  const bool is_narrow = precision_named(precision, target) == DType::bf16;
  RunSettings settings{.hypers = model.hypers(),
                       .precision = is_narrow ? "bf16" : "fp32",
                       .vocab = model.vocab,
                       .seq_len = model.reach(),
                       .batch_size = 1};
  // A CPU's matmuls, but for those of experts, widen such weights as they read them.
  const bool loses_nothing = !target.gpu && !model.is_mixture() && adapters.rank == 0 && are_in_bf16(*tensors);
  settings.hypers["bf16_weights"] = fmt::format("{}", is_narrow || loses_nothing);
  return {std::make_shared<BuiltRecipe>(kTextModel, model.names().recipe), settings, Tokenizer::load(folder), tensors,
          /*may_shorten=*/true};
}

SampleOptions with_settings(SampleOptions options, const Path& folder) {
  const ModelSettings settings(folder);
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
  return options;
}

Outcome export_saved_model(const Path& folder, const Path& out) {
  const std::string role = role_of_export(folder);
  const Architecture model = architecture_in(folder / "config.json");
  const StoredTensors tensors = open_weights(model, folder, adapters_in(folder));
  if (const std::string obstacle = obstacle_to_export(model); !obstacle.empty())
    refuse("{}: {}", folder.string(), obstacle);
  const Tokenizer tokenizer = Tokenizer::load(folder);
  // An adapter's change to a weight may be less than 16 bits would keep.
  const DType dtype = adapters_in(folder).rank > 0 ? DType::f32 : dtype_to_export(model.weights_dtype);
  if (fs::exists(out / "adapter_config.json"))
    refuse("{}: it holds adapters, which transformers would add to this model; choose another --out", out.string());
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

Outcome export_adapters(const Path& folder, const Path& out, const std::string& base) {
  const Adapters adapters = adapters_in(folder);
  if (adapters.rank == 0) refuse("{}: it has no adapters, since it was not trained with LoRA", folder.string());
  const StoredTensors tensors(folder);
  std::vector<TensorSource> sources;
  std::set<std::string> layers;
  for (const std::string& name : tensors.names()) {
    if (!is_adapter(name)) continue;
    sources.emplace_back(tensors.source(name, DType::f32)).name = "base_model.model." + name;
    layers.insert(name.substr(0, name.size() - kAdapterIn.size()));
  }
  const Json config{{"peft_type", "LORA"},
                    {"task_type", "CAUSAL_LM"},
                    {"base_model_name_or_path", base},
                    {"r", adapters.rank},
                    {"lora_alpha", adapters.alpha},
                    {"lora_dropout", 0.0},
                    {"bias", "none"},
                    {"fan_in_fan_out", adapters.are_transposed},
                    {"target_modules", layers}};
  const std::string role = role_of_export(folder);
  const std::vector<Path> files{out / "adapter_model.safetensors", out / "adapter_config.json"};
  // transformers would take the folder's own weights for the base, and add the adapters to them once more.
  if (is_model_folder(out)) refuse("{}: it holds a whole model; give the adapters a folder of their own", out.string());
  for (const Path& file : files) require_replaceable(file, role);
  make_directories(out);
  write_safetensors(files[0], sources, {{"format", "pt"}});
  remember_output(files[0], role);
  write_output(files[1], role, config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  return outcome_of_export(files);
}

}  // namespace scoria::huggingface
