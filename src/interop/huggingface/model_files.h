#pragma once

// The files of a model's folder, as transformers reads them.

#include "data/tokenizer.h"
#include "interop/huggingface/architecture.h"
#include "interop/huggingface/weight_names.h"

namespace scoria::huggingface {

// Whether it has a config.json of Hugging Face's kind.
bool is_model_folder(const Path& folder);
bool is_weights_file(const Path& name);
// Those in the folder that have a name which `write_weights` or `write_description` might give.
std::vector<Path> model_files_in(const Path& folder);

// What a model's files say beyond its architecture and its tokenizer. It goes out as it came in.
class ModelSettings {
 public:
  ModelSettings() = default;
  // Either file may be missing.
  explicit ModelSettings(const Path& folder);

  bool is_empty() const { return config_.empty() && generation_text_.empty(); }
  const Json& config() const { return config_; }
  const std::string& generation_text() const { return generation_text_; }
  // Of generation_config.json. Null if it is not there.
  Json generation(const char* key) const { return generation_.value(key, Json()); }
  // Those at which generation stops.
  std::vector<int32_t> end_tokens() const;

 private:
  Json config_ = Json::object(), generation_ = Json::object();
  std::string generation_text_;
};

// From "float32", "bfloat16" or "float16".
DType dtype_to_export(const std::string& name);
// Each gives the files that it wrote.
std::vector<Path> write_weights(const StoredTensors& tensors, DType dtype, const Path& folder);
std::vector<Path> write_description(const Architecture& model, const Tokenizer& tokenizer,
                                    const ModelSettings& settings, DType dtype, const Path& folder);

}  // namespace scoria::huggingface
