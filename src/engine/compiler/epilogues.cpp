#include "engine/compiler/epilogues.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "engine/compiler/gpu/product_tiles.h"

namespace scoria::inline compiler {
namespace {

// Whether each vector of the product can be taken through the statements on its own. They make a result of each of its
// elements, or all of them one of each pair.
bool can_be_epilogue(const Function& function, const OpenGroup& matmul, const OpenGroup& open, const Storage& storage) {
  const std::vector<const Statement*>& taken = matmul.group.statements;
  const Node& node = function.nodes[taken[0]->target];
  const int product = taken[0]->writes[0];
  const int64_t elements = (taken.size() > 1 ? taken[1] : open.group.statements[0])->elements;
  const bool takes_pairs =
      2 * elements == node.elements() && node.rank() > 0 && node.shape.back() % (2 * kHalfVector) == 0;
  const auto is_made_here = [&](int buffer) { return matmul.writes.contains(buffer) || open.writes.contains(buffer); };
  const auto is_in_step = [&](const auto& read) {
    if (takes_pairs && read.first == product) return read.second % (elements / kHalfVector) == 0;
    return !is_made_here(read.first) || (read.second == elements && storage.buffers[read.first].elements == elements);
  };
  // Other workgroups are still reading the matmul's operands.
  const auto fits = [&](const Statement* statement) {
    return statement->kind != Statement::Kind::reduce && statement->elements == elements &&
           !matmul.reads.contains(statement->writes[0]) && statement->writes[0] != product;
  };
  // A piece is not at hand in registers, as a whole result is.
  const auto reads_piece = [&](const Statement* statement) {
    return statement->kind == Statement::Kind::piece && open.reads.contains(statement->writes[0]);
  };
  return open.reads.contains(product) && std::ranges::all_of(open.reads, is_in_step) &&
         std::ranges::all_of(open.group.statements, fits) && std::ranges::none_of(taken, reads_piece) &&
         std::ranges::none_of(open.group.statements, reads_piece);
}

bool has_any(const Localities& buffers, const Localities& among) {
  return std::ranges::any_of(among, [&](const auto& entry) { return buffers.contains(entry.first); });
}

// Whether they may run in either order. Pieces of one concatenation may.
bool are_independent(const OpenGroup& a, const OpenGroup& b) { return !relate(a, b).is_ordered; }

// The most rows that the kernel can be cut into, each of which needs only its own part of `result`.
int64_t finest_rows(const OpenGroup& open, int result, const Storage& storage) {
  int64_t rows = storage.buffers[result].elements;
  for (const Statement* statement : open.group.statements) {
    const bool is_free = statement->kind == Statement::Kind::piece && !open.reads.contains(statement->writes[0]);
    rows = std::gcd(rows, is_free ? statement->elements : statement->locality);
  }
  for (const auto& [buffer, locality] : open.reads) {
    if (buffer == result || open.writes.contains(buffer)) rows = std::gcd(rows, locality);
  }
  return rows;
}

// Its number, or -1 unless the kernel reads just one.
int result_read_by(const OpenGroup& open, const Statement& library) {
  const auto is_read = [&](int buffer) { return open.reads.contains(buffer); };
  if (std::ranges::count_if(library.writes, is_read) != 1) return -1;
  return static_cast<int>(std::ranges::find_if(library.writes, is_read) - library.writes.begin());
}

// The kernels that must come before number `last`, from the latest on.
std::vector<int64_t> predecessors(const std::vector<OpenGroup>& run, int64_t last) {
  std::vector<int64_t> found;
  for (int64_t earlier = last - 1; earlier >= 0; --earlier) {
    const auto follows = [&](int64_t later) { return !are_independent(run[earlier], run[later]); };
    if (follows(last) || std::ranges::any_of(found, follows)) found.push_back(earlier);
  }
  return found;
}

// The statements that read the buffer, with those that must come before them; and the rest.
std::pair<OpenGroup, OpenGroup> split_off_readers(const OpenGroup& open, int buffer, const Storage& storage) {
  OpenGroup readers{.group = {.rows = open.group.rows}}, rest = readers;
  for (const Statement* statement : std::views::reverse(open.group.statements)) {
    const OpenGroup one = group_of(*statement, storage);
    absorb(one.reads.contains(buffer) || !are_independent(one, readers) ? readers : rest, one);
  }
  for (OpenGroup* part : {&readers, &rest}) std::ranges::reverse(part->group.statements);
  return {readers, rest};
}

}  // namespace

EpilogueFinder::EpilogueFinder(const Function& function, const std::vector<Statement>& statements,
                               const Storage& storage, const gpu::Architecture& gpu)
    : function_(function), storage_(storage), gpu_(gpu), readers_(storage.buffers.size()) {
  for (const Statement& statement : statements) {
    for (const auto& [buffer, rows] : group_of(statement, storage).reads) ++readers_[buffer];
  }
}

void EpilogueFinder::take(std::vector<OpenGroup>& groups, std::vector<OpenGroup>& run) const {
  const Node& made = function_.nodes[groups.back().group.statements[0]->target];
  if (made.is<ops::AttentionBackward>()) take_rows(groups, run);
  if (!made.is<ops::Matmul>()) return;
  // An epilogue of vectors needs no barrier, and suits any tile.
  const auto is_flat = [&](const OpenGroup& open) {
    return can_move(open, groups.back(), {std::as_const(run).data(), &open});
  };
  if (std::ranges::none_of(run, is_flat)) take_rows(groups, run);
  OpenGroup& matmul = groups.back();
  for (auto open = run.begin(); matmul.group.is_library() && open != run.end();) {
    if (can_move(*open, matmul, {run.begin(), open})) {
      absorb(matmul, *open);
      open = run.erase(open);
    } else {
      take_only_reader(matmul, *open, {run.begin(), open});
      ++open;
    }
  }
}

bool EpilogueFinder::can_move(const OpenGroup& open, const OpenGroup& matmul, std::span<const OpenGroup> passed) const {
  return can_be_epilogue(function_, matmul, open, storage_) &&
         std::ranges::all_of(passed, [&](const OpenGroup& earlier) { return are_independent(earlier, open); });
}

// As when a norm of long rows follows the addition of a residual. The product is then neither written nor read, but the
// rest of the kernel has to read what it had from that statement, and what both read.
void EpilogueFinder::take_only_reader(OpenGroup& matmul, OpenGroup& open, std::span<const OpenGroup> passed) const {
  const int product = matmul.group.statements[0]->writes[0];
  if (!open.reads.contains(product) || readers_[product] > 1 ||
      storage_.buffers[product].kind != Buffer::Kind::workspace)
    return;
  OpenGroup reader, rest{.group = {.rows = open.group.rows}};
  int reading_result = 0;
  for (const Statement* statement : open.group.statements) {
    const OpenGroup one = group_of(*statement, storage_);
    if (one.reads.contains(product)) {
      if (relate(rest, one).is_ordered || !can_move(one, matmul, passed)) return;
      reader = one;
    } else {
      reading_result += !reader.writes.empty() && one.reads.contains(reader.writes.begin()->first) ? 1 : 0;
      absorb(rest, one);
    }
  }
  const int result = reader.writes.begin()->first;
  const bool was_scratch =
      storage_.buffers[result].kind == Buffer::Kind::workspace && reading_result == readers_[result];
  int64_t added = storage_.buffers[result].bytes() * (was_scratch ? 2 : reading_result > 0 ? 1 : 0);
  for (const auto& [buffer, rows] : reader.reads)
    added += rest.reads.contains(buffer) ? storage_.buffers[buffer].bytes() : 0;
  if (added >= 2 * storage_.buffers[product].bytes()) return;
  absorb(matmul, reader);
  open = rest;
}

// For the operation's result of that number. 0 if no workgroup would own a whole row of the kernel.
int64_t EpilogueFinder::row_length(const Statement& operation, int result, const OpenGroup& open) const {
  const Node& node = function_.nodes[operation.target];
  const int64_t elements = storage_.buffers[operation.writes[result]].elements;
  const int64_t shortest = elements / finest_rows(open, operation.writes[result], storage_);
  const auto is_much_larger = [&](const Statement* statement) { return statement->elements > 2 * elements; };
  if (std::ranges::any_of(open.group.statements, is_much_larger)) return 0;
  if (node.is<ops::AttentionBackward>()) {
    const int64_t head = function_.nodes[node.inputs[result]].shape.back();
    // On plain multiply-adds, a wider head's sums leave no registers.
    return head % shortest == 0 && (head <= 128 || gpu_.family.has_matrix_unit) ? head : 0;
  }
  const Node& right = function_.nodes[node.inputs[1]];
  const int64_t columns =
      product(right.shape, node.as<ops::Matmul>().batch_axes + node.as<ops::Matmul>().inner_axes, right.rank());
  const int64_t length = std::lcm(shortest, std::gcd(columns, 2 * kHalfVector));
  const bool fits = columns % length == 0 && node.addend() == kNoNode &&
                    gpu::tile_width_for(length, columns) <= gpu::widest_tile(right.dtype, node.dtype, gpu_);
  return fits ? length : 0;
}

bool EpilogueFinder::is_needed_beyond(const OpenGroup& open, int buffer) const {
  const auto reads_it = [&](const Statement* statement) {
    return group_of(*statement, storage_).reads.contains(buffer);
  };
  return storage_.buffers[buffer].kind != Buffer::Kind::workspace ||
         readers_[buffer] > std::ranges::count_if(open.group.statements, reads_it);
}

// A kernel may be unfit only for the sake of other statements: those that combine segments, or that rotate another
// result by the same angles. The readers of a result then become a kernel of their own, if less must be read twice or
// pass to the rest than the result itself.
void EpilogueFinder::set_readers_apart(const Statement& library, int result, std::vector<OpenGroup>& run) const {
  const int taken = library.writes[result];
  const auto is_fit = [&](const OpenGroup& open) {
    return result_read_by(open, library) == result && row_length(library, result, open) > 0;
  };
  for (auto open = run.begin(); open != run.end(); ++open) {
    if (!open->reads.contains(taken) || is_fit(*open)) continue;
    const auto [readers, rest] = split_off_readers(*open, taken, storage_);
    int64_t added = 0;
    for (const auto& [buffer, rows] : rest.reads)
      added += readers.writes.contains(buffer) || readers.reads.contains(buffer) ? storage_.buffers[buffer].bytes() : 0;
    if (added >= storage_.buffers[taken].bytes() || !is_fit(readers)) continue;
    *open = rest;
    open = run.insert(open, readers) + 1;
  }
}

void EpilogueFinder::take_rows(std::vector<OpenGroup>& groups, std::vector<OpenGroup>& run) const {
  std::vector<OpenGroup> launch{groups.back()};
  groups.pop_back();
  const Statement& library = *launch[0].group.statements[0];
  for (int result = 0; result < std::ssize(library.writes); ++result) set_readers_apart(library, result, run);
  const auto is_apart = [&](const OpenGroup& open, size_t first) {
    return std::ranges::all_of(std::span(launch).subspan(first),
                               [&](const OpenGroup& part) { return are_independent(part, open); });
  };
  for (int64_t i = 0; i < std::ssize(run); ++i) {
    OpenGroup open = run[i];
    const int result = open.group.finished_result = result_read_by(open, library);
    const int64_t length = result < 0 ? 0 : row_length(library, result, open);
    const auto takes_it_too = [&](const OpenGroup& part) { return part.group.finished_result == result; };
    // Other workgroups are still reading the operation's operands.
    if (length == 0 || has_any(open.writes, launch[0].reads) || has_any(open.writes, launch[0].writes) ||
        !is_apart(open, 1) || std::ranges::any_of(launch, takes_it_too))
      continue;
    // What it needs of the run, such as a table of angles, goes before the operation.
    const std::vector<int64_t> needed = predecessors(run, i);
    if (!std::ranges::all_of(needed, [&](int64_t earlier) { return is_apart(run[earlier], 0); })) continue;
    open.group.keeps_product = is_needed_beyond(open, library.writes[result]);
    open.group.rows = storage_.buffers[library.writes[result]].elements / length;
    launch.push_back(std::move(open));
    for (const int64_t earlier : std::views::reverse(needed)) groups.push_back(run[earlier]);
    run.erase(run.begin() + i);
    for (const int64_t earlier : needed) run.erase(run.begin() + earlier);
    i -= 1 + std::ssize(needed);
  }
  std::ranges::move(launch, std::back_inserter(groups));
}

}  // namespace scoria::inline compiler
