#pragma once

#include "engine/compiler/expressions.h"

namespace scoria::gpu {

constexpr int64_t kWidestAccess = 8;  // Elements.
// Every epilogue has this line once.
constexpr std::string_view kMeanwhile = "  (meanwhile(), ...);\n";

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

  // For an epilogue, outside any loop: a load that its caller may start early. See kernels/common/early_loads.h.
  std::string load_early(int buffer, const Index& index) {
    // A small tensor stays in the first cache.
    constexpr int64_t kSmallBytes = 256, kMostWords = 40;
    const Buffer& source = storage_.buffers[buffer];
    const bool is_vector = index.lanes() == Index::Lanes::consecutive;
    const int64_t lanes = is_vector ? lanes_ : 1, words = ceil_div(lanes * size_of(source.dtype), 4);
    if (open_look_ups_ > 0 || index.lanes() == Index::Lanes::scattered || source.bytes() < kSmallBytes ||
        early_words_ + words > kMostWords)
      return ExpressionWriter::load(buffer, index);
    const std::string access = fmt::format("{}, {}", lanes, is_vector ? alignment(index.first_lane()) : 1);
    const std::string loaded = fmt::format("load<{}>(e{}.address())", access, early_words_);
    early_loads_ += fmt::format("  auto e{} = early_load<{}>({}, meanwhile...);\n", early_words_, access,
                                address(buffer, index.first_lane()));
    early_words_ += words;
    return is_vector ? loaded : each_lane(index, loaded + "[0]");
  }
  std::string early_part() const { return early_loads_ + std::string(kMeanwhile); }

  const Group& group_;
  std::string early_loads_;
  int64_t early_words_ = 0;
};

}  // namespace scoria::gpu
