#pragma once

// A folder with a config.json, a tokenizer and safetensors: a job's checkpoint, or a model of Hugging Face's.

#include "pretrain/architecture.h"
#include "train/sampling.h"
#include "train/stored_tensors.h"

namespace scoria::pretrain {

// `path` itself, or the latest checkpoint under it if it is a job's dump or checkpoint folder.
std::optional<Path> find_saved_model(const Path& path);

// `precision` is a value of --precision.
Outcome sample_saved_model(const Path& folder, const SampleOptions& options, const std::string& precision,
                           Device& device);
// As a folder that transformers loads.
Outcome export_saved_model(const Path& folder, const Path& out);

// From "float32", "bfloat16" or "float16".
DType dtype_to_export(const std::string& name);
// Each gives the files that it wrote.
std::vector<Path> write_weights(const StoredTensors& tensors, DType dtype, const Path& folder);
std::vector<Path> write_description(const Architecture& model, const Tokenizer& tokenizer, DType dtype,
                                    const Path& folder);

}  // namespace scoria::pretrain
