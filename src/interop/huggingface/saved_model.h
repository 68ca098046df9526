#pragma once

// A folder with a config.json, a tokenizer and safetensors: a job's checkpoint, or a model of Hugging Face's.

#include "tasks/text/sampling.h"

namespace scoria::huggingface {

// `precision` is a value of --precision.
text::StoredModel open_saved_model(const Path& folder, const std::string& precision, const Target& target);
// A flag comes before the model's own generation settings.
text::SampleOptions with_settings(text::SampleOptions options, const Path& folder);

// As a folder that transformers loads, with any adapters merged.
Outcome export_saved_model(const Path& folder, const Path& out);
// Only a checkpoint's adapters, as a folder that peft loads. `base` names the model that they were trained on.
Outcome export_adapters(const Path& folder, const Path& out, const std::string& base);

// For base/outputs.h. All checkpoints of a job share one, so that a later export may replace an earlier.
std::string role_of_export(const Path& folder);

}  // namespace scoria::huggingface
