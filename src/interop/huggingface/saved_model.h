#pragma once

// A folder with a config.json, a tokenizer and safetensors: a job's checkpoint, or a model of Hugging Face's.

#include "tasks/text/sampling.h"

namespace scoria::huggingface {

// `precision` is a value of --precision.
Outcome sample_saved_model(const Path& folder, const text::SampleOptions& given, const std::string& precision,
                           Device& device);
// As a folder that transformers loads.
Outcome export_saved_model(const Path& folder, const Path& out);

}  // namespace scoria::huggingface
