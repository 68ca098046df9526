#pragma once

// A stock model is a file under recipes, and is found by that file's name.

#include <string>
#include <vector>

#include "base/files.h"

namespace scoria::inline train {

// What tells one task's models from another's, up to their recording.
struct ModelKind {
  const char* task;    // As SCORIA_MODEL has it.
  const char* folder;  // Of its stock models, under recipes.
  const char* noun;
  const char* last_line;  // That a user's file needs.
};

constexpr ModelKind kTextModel{"text", "", "recipe", "SCORIA_RECIPE(forward, update);"},
    kRowsModel{"rows", "rec", "model", "SCORIA_REC_MODEL(.rank = forward);"},
    kSyntheticModel{"synthetic", "bench", "workload", "SCORIA_WORKLOAD(function);"};

// Sorted.
std::vector<std::string> stock_models(const ModelKind& kind);
Path stock_source(const ModelKind& kind, const std::string& name);
Path stock_module(const ModelKind& kind, const std::string& name);
// Why a name is neither a stock model's nor a .cpp file's. Empty if it is one.
std::string fault_of_model_name(const ModelKind& kind, const std::string& name);

}  // namespace scoria::inline train
