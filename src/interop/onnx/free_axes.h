#pragma once

#include <functional>

#include "interop/onnx/library/library.h"

namespace scoria::onnx {

// A model that can be recorded at any size, as its function "evaluate". The first axis of each input counts its rows.
struct Source {
  std::function<Program(int64_t rows, int64_t positions)> record;
  int64_t positions = 0;  // The most along its input's second axis. 0 if that is no sequence.
  std::vector<std::string> outputs;
  std::map<std::string, std::string> metadata;
};

struct FreeModel {
  std::string text;
  std::vector<Initializer> constants;
  std::map<std::string, StateInfo> weights;  // By their names in the text.
  std::vector<std::string> signature;        // A line for each input and output.
  bool has_free_positions = false;
};

// With any number of rows, and of positions if the model's structure allows.
FreeModel with_free_axes(const Source& source);

}  // namespace scoria::onnx
