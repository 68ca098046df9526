#pragma once

#include "engine/compiler/expressions.h"

namespace scoria::gpu {

constexpr int64_t kWidestAccess = 8;  // Elements.

// What generated GPU kernels and epilogues share.
class Writer : public ExpressionWriter {
 protected:
  Writer(const Function& function, const std::vector<bool>& stored, const Storage& storage, const Group& group)
      : ExpressionWriter(function, stored, storage, true), group_(group) {}

  std::string position_types() const {
    int64_t largest = 0;
    for (const Statement* statement : group_.statements) largest = std::max(largest, statement->elements);
    for (const BufferOffset& operand : kernel_.operands)
      largest = std::max(largest, storage_.buffers[operand.buffer].elements);
    // The margin is for the positions of threads beyond the end, before they are clamped.
    return largest < (int64_t{1} << 31) - (1 << 20) ? "  using Signed = int;\n  using Unsigned = unsigned;\n" : "";
  }

  const char* operand_type(size_t number) const {
    return stored_type(storage_.buffers[kernel_.operands[number].buffer].dtype);
  }

  bool is_scratch(int buffer) const { return storage_.buffers[buffer].kind == Buffer::Kind::row_scratch; }

  const Group& group_;
};

}  // namespace scoria::gpu
