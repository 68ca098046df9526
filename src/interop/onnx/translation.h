#pragma once

#include <map>

#include "interop/onnx/graph_text.h"

namespace scoria::onnx {

// Integers enter and leave as int64, as ONNX's users expect.
struct Translation {
  GraphText graph;
  std::vector<TensorInfo> inputs, outputs;
  std::map<Value, StateInfo> weights;
};

// Of the program's function "evaluate", with only those outputs. Its seed and other counters are 0.
Translation translate(const Program& program, const std::vector<std::string>& outputs);

}  // namespace scoria::onnx
