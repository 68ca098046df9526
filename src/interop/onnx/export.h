#pragma once

#include "base/outcome.h"
#include "interop/onnx/free_axes.h"
#include "tasks/text/stored_model.h"

namespace scoria::onnx {

// Writes model.onnx and its weights, model.onnx.data, beside what `add_files` writes into the folder that it is given.
// `role` is as in base/outputs.h.
Outcome export_model(const Source& source, const StoredTensors& tensors, const Path& folder, const std::string& role,
                     const std::function<void(const Path&)>& add_files = {});

// With its tokenizer. It takes `input_ids` and gives `logits`.
Outcome export_language_model(const text::StoredModel& model, const Path& folder, const std::string& role);

}  // namespace scoria::onnx
