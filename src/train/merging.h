#pragma once

// Adapters in checkpoints. A checkpoint holds them beside the frozen weights, and its record says how they apply.

#include "base/json.h"
#include "engine/graph/adapters.h"
#include "train/stored_tensors.h"

namespace scoria {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Adapters, rank, alpha, layers, are_transposed)
}

namespace scoria::inline train {

// Of a job's checkpoint. None for any other place.
Adapters adapters_in(const Path& checkpoint);

// Each adapted weight then reads as W + scale B A, and its adapters are no longer listed.
StoredTensors merged(const std::function<StoredTensors()>& open, const Adapters& adapters);

}  // namespace scoria::inline train
