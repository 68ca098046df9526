#pragma once

// The interface of the module onnx_library.so, which writes a model with ONNX's own library and has that check it.

#include <map>
#include <string>
#include <vector>

#include "engine/graph/graph.h"

namespace scoria::onnx {

struct Initializer : TensorInfo {
  std::string data;
  int64_t offset = -1;  // In the file of weights, which then holds its data.
};

struct WriteRequest {
  std::string file, weights_name;
  std::string text;  // In ONNX's textual syntax.
  std::vector<Initializer> initializers;
  std::map<std::string, std::string> metadata;

  // The result.
  std::string error;
};

extern "C" __attribute__((visibility("default"))) void scoria_write_onnx(WriteRequest& request);

}  // namespace scoria::onnx
