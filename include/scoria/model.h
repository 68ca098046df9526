#pragma once

// How a file offers a model. SCORIA_RECIPE, SCORIA_REC_MODEL and SCORIA_WORKLOAD are its forms for the three tasks.

namespace scoria {

// Of all the public headers.
constexpr int kRecipeApiVersion = 2;

}  // namespace scoria

// A file may have one for each task, as when a workload includes a recipe.
#define SCORIA_MODEL(task, Definition, ...)                                             \
  extern "C" __attribute__((visibility("default"))) const void* scoria_model_##task() { \
    static const Definition scoria_definition{__VA_ARGS__};                             \
    return &scoria_definition;                                                          \
  }                                                                                     \
  static_assert(true)
