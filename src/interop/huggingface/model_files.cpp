#include "interop/huggingface/model_files.h"

#include "base/error.h"
#include "data/text_reader.h"
#include "data/tokenizer_files.h"

namespace scoria::huggingface {
namespace {

// The hub's usual limit.
constexpr int64_t kMostFileBytes = 5'000'000'000;
constexpr const char* kGenerationConfig = "generation_config.json";

void write_json(const Path& file, const Json& json) { write_file(file, json.dump(2) + "\n"); }

Json object_in(const Path& file) {
  if (std::error_code error; !std::filesystem::exists(file, error)) return Json::object();
  Json object = try_parse_json(read_text(file));
  if (!object.is_object()) refuse("{}: not a JSON object", file.string());
  return object;
}

// `source` may be of another model, which only lent its tokenizer. Then its token ids alone apply.
Json config_of(const Architecture& model, const Json& source) {
  const Json own = model.config();
  const auto agrees = [&](const char* key) { return source.value(key, Json()) == own.value(key, Json()); };
  const bool is_same_model = agrees("model_type") && agrees("hidden_size") && agrees("num_hidden_layers") &&
                             agrees("n_embd") && agrees("n_layer");
  Json config = own;
  for (const auto& [key, value] : source.items()) {
    if (!own.contains(key) && (is_same_model || key.ends_with("_token_id"))) config[key] = value;
  }
  // Each could contradict the architecture or the weights, or name code that is not there.
  for (const char* key : {"rope_parameters", "partial_rotary_factor", "attention_bias", "attention_dropout", "mlp_bias",
                          "use_sliding_window", "dtype", "quantization_config", "auto_map", "num_experts",
                          "num_local_experts", "experts_per_token", "num_mtp_layers"}) {
    if (!own.contains(key)) config.erase(key);
  }
  if (!own.contains("rope_scaling")) config.erase("rope_scaling");
  return config;
}

// For a tokenizer that came without one.
Json tokenizer_config_of(const Tokenizer& tokenizer) {
  Json config{{"tokenizer_class", "PreTrainedTokenizerFast"}};
  const std::map<int32_t, std::string>& names = tokenizer.vocabulary().special_names;
  if (tokenizer.source().companions.contains("special_tokens_map.json") || !names.contains(tokenizer.bos()) ||
      !names.contains(tokenizer.end_token()))
    return config;
  config["eos_token"] = names.at(tokenizer.end_token());
  if (tokenizer.bos() != tokenizer.vocabulary().eos)
    config.update({{"bos_token", names.at(tokenizer.bos())}, {"add_bos_token", true}});
  return config;
}

}  // namespace

bool is_model_folder(const Path& folder) {
  std::error_code error;
  // A recipe's export has a config.json too.
  return std::filesystem::exists(folder / "config.json", error) &&
         !std::filesystem::exists(folder / "recipe.cpp", error);
}

bool is_weights_file(const Path& name) {
  const std::string stem = name.stem();
  const bool is_numbered = (stem.starts_with("model-") || stem.starts_with("rank-")) && stem.find("-of-") < stem.size();
  return name == "model.safetensors.index.json" ||
         (name.extension() == ".safetensors" && (stem == "model" || is_numbered));
}

std::vector<Path> model_files_in(const Path& folder) {
  constexpr std::array kNames{"config.json", kGenerationConfig, "tokenizer.json", "tokenizer.tiktoken"};
  std::vector<Path> files;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (is_weights_file(name) || std::ranges::count(kNames, name) + std::ranges::count(kTokenizerCompanions, name) > 0)
      files.push_back(entry);
  }
  std::ranges::sort(files);
  return files;
}

ModelSettings::ModelSettings(const Path& folder) : generation_(object_in(folder / kGenerationConfig)) {
  if (is_model_folder(folder)) config_ = object_in(folder / "config.json");
  if (!generation_.empty())
    generation_text_ = read_text(folder / kGenerationConfig, kMostSettingsBytes, LineEnds::as_saved);
}

std::vector<int32_t> ModelSettings::end_tokens() const {
  const Json given =
      generation("eos_token_id").is_null() ? config_.value("eos_token_id", Json()) : generation("eos_token_id");
  std::vector<int32_t> ids;
  // One number iterates as itself, and null as nothing.
  for (const Json& id : given) {
    if (id.is_number_unsigned() && id.get<uint64_t>() <= INT32_MAX) ids.push_back(id.get<int32_t>());
  }
  return ids;
}

DType dtype_to_export(const std::string& name) {
  return name == "bfloat16" ? DType::bf16 : name == "float16" ? DType::f16 : DType::f32;
}

std::vector<Path> write_weights(const StoredTensors& tensors, DType dtype, const Path& folder) {
  std::vector<std::vector<TensorSource>> groups(1);
  int64_t total = 0, in_group = 0;
  for (const TensorSource& tensor : published_tensors(tensors, dtype)) {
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

std::vector<Path> write_description(const Architecture& model, const Tokenizer& tokenizer,
                                    const ModelSettings& settings, DType dtype, const Path& folder) {
  Json config = config_of(model, settings.config());
  config["torch_dtype"] = dtype == DType::bf16 ? "bfloat16" : dtype == DType::f16 ? "float16" : "float32";
  config.emplace("bos_token_id", tokenizer.bos());
  config.emplace("eos_token_id", tokenizer.end_token());
  std::vector<Path> files = tokenizer.export_to(folder);
  write_json(files.emplace_back(folder / "config.json"), config);
  if (!tokenizer.source().companions.contains("tokenizer_config.json"))
    write_json(files.emplace_back(folder / "tokenizer_config.json"), tokenizer_config_of(tokenizer));
  if (!settings.generation_text().empty())
    write_file(files.emplace_back(folder / kGenerationConfig), settings.generation_text());
  return files;
}

}  // namespace scoria::huggingface
