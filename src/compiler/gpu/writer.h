#pragma once

#include "compiler/expressions.h"

namespace scoria::gpu {

constexpr int64_t kWidestAccess = 8;  // Elements.

// What generated GPU kernels and epilogues share.
class Writer : public ExpressionWriter {
 protected:
  Writer(const Function& function, const std::vector<bool>& stored, const Storage& storage, const Group& group)
      : ExpressionWriter(function, stored, storage, true), group_(group) {}

  // Of the types, the operands and the constants. The table has `skipped` other operands before these.
  std::string declarations(size_t skipped) const {
    int64_t largest = 0;
    for (const Statement* statement : group_.statements) largest = std::max(largest, statement->elements);
    for (const BufferOffset& operand : kernel_.operands)
      largest = std::max(largest, storage_.buffers[operand.buffer].elements);
    // The margin is for the positions of threads beyond the end, before they are clamped.
    std::string text =
        largest < (int64_t{1} << 31) - (1 << 20) ? "  using Signed = int;\n  using Unsigned = unsigned;\n" : "";
    for (size_t i = 0; i < kernel_.operands.size(); ++i) {
      text += fmt::format("  auto* const p{} = call.operand<{}>({});\n", i,
                          stored_type(storage_.buffers[kernel_.operands[i].buffer].dtype), skipped + i);
    }
    for (size_t i = 0; i < kernel_.constants.size(); ++i)
      text += fmt::format("  const int c{} = call.constant({});\n", i, skipped + kernel_.operands.size() + i);
    return text;
  }

  bool is_scratch(int buffer) const { return storage_.buffers[buffer].kind == Buffer::Kind::row_scratch; }

  const Group& group_;
};

}  // namespace scoria::gpu
