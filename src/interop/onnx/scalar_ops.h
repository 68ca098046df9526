#pragma once

#include "interop/onnx/graph_text.h"

namespace scoria::onnx {

// `dtype` is that of the last operand.
Value translate_scalar_op(GraphText& graph, ScalarOp op, DType dtype, const std::vector<Value>& operands);
Value translate_cast(GraphText& graph, const Value& x, DType from, DType to);

}  // namespace scoria::onnx
