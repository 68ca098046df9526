#pragma once

// A model's tensors have Hugging Face's names, but here the matrices of a layer's experts are one tensor.

#include "interop/huggingface/architecture.h"
#include "train/merging.h"

namespace scoria::huggingface {

// Under the names that the model's recipe has. Refuses weights that it has no place for, since loading would pass over
// them. Those `adapters` are merged into their layers.
StoredTensors open_weights(const Architecture& model, const Path& place, const Adapters& adapters = {});
// Whether all of a model's weights are stored so.
bool are_in_bf16(const StoredTensors& tensors);
// Without the optimizer's state, and as transformers names them. They read from `tensors`.
std::vector<TensorSource> published_tensors(const StoredTensors& tensors, DType dtype);
// Why transformers would compute another model from its export. Empty if it would not.
std::string obstacle_to_export(const Architecture& model);

}  // namespace scoria::huggingface
