#pragma once

#include "base/files.h"

namespace scoria::huggingface {

enum class Fetching : uint8_t { model, tokenizer };

// `name` itself, unless it is no path here and reads as a hub's id, OWNER/MODEL. Then it is the folder in Hugging
// Face's cache to which that model's main branch has been fetched. A model that is whole in the cache is used as it is.
Path model_place(const std::string& name, Fetching what = Fetching::model);
// The way back: the id of a folder in that cache, or else the folder.
std::string name_of_model(const Path& folder);

}  // namespace scoria::huggingface
