#include "engine/compiler/traffic.h"

#include <algorithm>

#include "engine/compiler/lowering.h"
#include "engine/compiler/rewriter.h"
#include "engine/compiler/spare_rows.h"

namespace scoria::inline compiler {
namespace {

int64_t elements_written(const Function& function, const Statement& statement, int64_t of_buffer) {
  const Node& node = function.nodes[statement.target];
  if (const auto* op = std::get_if<ops::GroupedMatmul>(&node.op); op != nullptr && !op->sums_rows)
    return op->usual_rows * node.shape.back();
  return node.is<ops::ScatterAdd>() || node.is<ops::IndexCopy>()
             ? std::min(of_buffer, function.nodes[node.inputs[1]].elements())
             : of_buffer;
}

// Of a stored node, by a library statement.
int64_t elements_read(const Function& function, const Statement& statement, NodeId stored) {
  const Node& node = function.nodes[statement.target];
  if (stored == node.addend()) return elements_written(function, statement, node.elements());
  int64_t elements = 0;
  for (const NodeId input : node.inputs) {
    const Node& x = function.nodes[input];
    const bool has_grouped_rows = node.is<ops::GroupedMatmul>() && x.rank() == 2;
    if (base_of(function, input) == stored)
      elements += has_grouped_rows ? node.as<ops::GroupedMatmul>().usual_rows * x.shape[1] : x.elements();
  }
  return elements;
}

}  // namespace

int64_t bytes_moved(const Function& function, const Group& group, const Storage& storage, int at_hand) {
  std::map<int, int64_t> read, written;
  for (const Statement* statement : group.statements) {
    const bool is_library = statement->kind == Statement::Kind::library;
    for (const auto& [id, rows] : statement->reads) {
      int64_t& elements = read[storage.buffer_of[id]];
      if (!written.contains(storage.buffer_of[id]))
        elements = std::max(elements, is_library ? elements_read(function, *statement, id) : statement->elements);
    }
    for (const int buffer : statement->writes)
      written[buffer] +=
          is_library ? elements_written(function, *statement, storage.buffers[buffer].elements) : statement->elements;
  }
  if (group.is_library() && !group.keeps_product) written.erase(group.statements[0]->writes[0]);
  read.erase(at_hand);
  int64_t bytes = 0;
  for (const auto* touched : {&read, &written}) {
    for (const auto& [id, most] : *touched) {
      const Buffer& buffer = storage.buffers[id];
      if (buffer.kind != Buffer::Kind::row_scratch) bytes += std::min(buffer.elements, most) * size_of(buffer.dtype);
    }
  }
  const std::optional<UsedRows> used = used_rows_of(function, group);
  return used ? bytes / used->room * used->usual : bytes;
}

}  // namespace scoria::inline compiler
