#include "compiler/grouping.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <span>

namespace scoria {
namespace {

constexpr size_t kMostStatements = 32;
// Kernels that a statement may move back over. It keeps the pass linear.
constexpr int64_t kLookBack = 16;
// Rows are joined up to this length, so that work done once a row is vectorized too.
constexpr int64_t kRowElements = 2048;
// Half of the smallest stack that glibc gives a thread by default.
constexpr int64_t kMostScratchBytes = 1 << 20;

struct OpenGroup {
  Group group;
  Localities reads, writes;  // By buffer.
};

struct Relation {
  bool is_ordered = false;  // One writes what the other reads.
  bool shares_rows = false;
  int64_t rows = 0;  // That a kernel of both could have.
};

void merge(Localities& into, const Localities& from) {
  for (const auto& [buffer, rows] : from) into[buffer] = std::gcd(into[buffer], rows);
}

OpenGroup group_of(const Statement& statement, const Storage& storage) {
  OpenGroup result{.group = {{&statement}, statement.locality, statement.work}};
  for (const auto& [id, rows] : statement.reads) merge(result.reads, {{storage.buffer_of[id], rows}});
  for (const int buffer : statement.writes) result.writes[buffer] = statement.locality;
  return result;
}

Relation relate(const OpenGroup& earlier, const OpenGroup& later) {
  Relation relation{.rows = std::gcd(earlier.group.rows, later.group.rows)};
  const auto compare = [&](const Localities& a, const Localities& b, bool orders) {
    for (const auto& [buffer, rows] : b) {
      const auto found = a.find(buffer);
      if (found == a.end()) continue;
      const int64_t common = std::gcd(rows, found->second);
      if (!orders && common < std::clamp<int64_t>(later.group.rows, 2, kEnoughRows)) continue;
      (orders ? relation.is_ordered : relation.shares_rows) = true;
      relation.rows = std::gcd(relation.rows, common);
    }
  };
  compare(earlier.writes, later.reads, true);
  compare(earlier.reads, later.writes, true);
  compare(earlier.reads, later.reads, false);
  return relation;
}

void absorb(OpenGroup& into, const OpenGroup& from) {
  into.group.statements.insert(into.group.statements.end(), from.group.statements.begin(), from.group.statements.end());
  into.group.work += from.group.work;
  merge(into.reads, from.reads);
  merge(into.writes, from.writes);
}

// Whether a kernel of both, with so many rows, is still worth sharing out.
bool stays_parallel(const Group& a, const Group& b, int64_t rows, bool for_gpu) {
  // Scalars stay alone. Joined, they would make kernels that differ with the number of layers.
  const bool has_scalar = a.statements[0]->elements == 1 || b.statements[0]->elements == 1;
  if (!for_gpu) return rows >= kEnoughRows || (a.work + b.work <= kSmallWork && !has_scalar);
  int64_t longest = 1, allowed = kTeamElements;
  for (const Group* group : {&a, &b}) {
    for (const Statement* statement : group->statements) {
      longest = std::max(longest, statement->elements / rows);
      if (statement->kind == Statement::Kind::reduce)
        allowed = std::max(allowed, statement->elements / statement->locality);
    }
  }
  return longest <= allowed && a.statements[0]->elements > 1;
}

// How far back a kernel can go from `end`, and whether it joins the latest related one there.
struct Reach {
  int64_t position;
  bool has_joined;
};

Reach join_earlier(const OpenGroup& next, int64_t end, std::vector<OpenGroup>& run, bool for_gpu,
                   int64_t fewest_rows = 1) {
  int64_t position = end;
  for (; position > std::max<int64_t>(0, end - kLookBack); --position) {
    OpenGroup& earlier = run[position - 1];
    const Relation relation = relate(earlier, next);
    if ((relation.is_ordered || relation.shares_rows) && relation.rows >= fewest_rows &&
        stays_parallel(earlier.group, next.group, relation.rows, for_gpu) &&
        earlier.group.statements.size() + next.group.statements.size() <= kMostStatements) {
      earlier.group.rows = relation.rows;
      absorb(earlier, next);
      return {position - 1, true};
    }
    if (relation.is_ordered) break;
  }
  return {position, false};
}

// Among the kernels since the last library call.
void place(OpenGroup next, std::vector<OpenGroup>& run, bool for_gpu) {
  const Reach reach = join_earlier(next, std::ssize(run), run, for_gpu);
  if (!reach.has_joined) {
    // A small kernel goes early, so that it does not come between large statements that need it.
    const auto place = next.group.work <= kSmallWork ? run.begin() + reach.position : run.end();
    run.insert(place, std::move(next));
    return;
  }
  // The statement may be the link between two kernels that had nothing in common. With few rows, joining those
  // would spare little and take many registers.
  if (for_gpu && join_earlier(run[reach.position], reach.position, run, for_gpu, kEnoughRows).has_joined)
    run.erase(run.begin() + reach.position);
}

void join_rows(Group& group) {
  int64_t longest = 1;
  for (const Statement* statement : group.statements) longest = std::max(longest, statement->elements / group.rows);
  const int64_t fewest_rows = group.work <= kSmallWork ? 1 : kEnoughRows;
  int64_t factor = std::min(kRowElements / longest, group.rows / fewest_rows);
  while (factor > 1 && group.rows % factor != 0) --factor;
  group.rows /= std::max<int64_t>(factor, 1);
}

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

// Moves work from the run of kernels that follows a matmul into that matmul, if it needs nothing else from the run.
class EpilogueFinder {
 public:
  EpilogueFinder(const Function& function, const std::vector<Statement>& statements, const Storage& storage)
      : function_(function), storage_(storage), readers_(storage.buffers.size()) {
    for (const Statement& statement : statements) {
      for (const auto& [buffer, rows] : group_of(statement, storage).reads) ++readers_[buffer];
    }
  }

  void take(OpenGroup& matmul, std::vector<OpenGroup>& run) const {
    for (auto open = run.begin(); open != run.end();) {
      if (can_move(*open, matmul, {run.begin(), open})) {
        absorb(matmul, *open);
        open = run.erase(open);
      } else {
        take_only_reader(matmul, *open, {run.begin(), open});
        ++open;
      }
    }
  }

 private:
  bool can_move(const OpenGroup& open, const OpenGroup& matmul, std::span<const OpenGroup> passed) const {
    return can_be_epilogue(function_, matmul, open, storage_) &&
           std::ranges::none_of(passed, [&](const OpenGroup& earlier) { return relate(earlier, open).is_ordered; });
  }

  // As when a norm follows the addition of a residual. The product is then neither written nor read, but the rest of
  // the kernel has to read what it had from that statement, and what both read.
  void take_only_reader(OpenGroup& matmul, OpenGroup& open, std::span<const OpenGroup> passed) const {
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

  const Function& function_;
  const Storage& storage_;
  std::vector<int> readers_;  // Statements, by buffer.
};

void find_row_scratch(std::vector<OpenGroup>& groups, Storage& storage) {
  std::vector<int> users(storage.buffers.size());
  for (const OpenGroup& open : groups) {
    for (const auto& [buffer, rows] : open.writes) ++users[buffer];
    for (const auto& [buffer, rows] : open.reads) users[buffer] += open.writes.contains(buffer) ? 0 : 1;
  }
  for (OpenGroup& open : groups) {
    int64_t room = kMostScratchBytes;
    for (const auto& [id, rows] : open.writes) {
      Buffer& buffer = storage.buffers[id];
      const int64_t bytes = buffer.bytes() / open.group.rows;
      if (buffer.kind != Buffer::Kind::workspace || users[id] > 1) continue;
      const Statement& first = *open.group.statements[0];
      if (open.group.is_library() && std::ranges::find(first.writes, id) != first.writes.end()) {
        open.group.keeps_product = open.group.statements.size() == 1;
      } else if (open.group.is_library() || bytes <= room) {
        buffer.kind = Buffer::Kind::row_scratch;
        room -= bytes;
      }
    }
  }
}

bool reads(const Statement& statement, int buffer, const Storage& storage) {
  return std::ranges::any_of(statement.reads,
                             [&](const auto& read) { return storage.buffer_of[read.first] == buffer; });
}

// The spent rows are in cache already, where a new buffer's would have to be fetched.
void overwrite_spent_inputs(const std::vector<OpenGroup>& groups, Storage& storage) {
  std::vector<const OpenGroup*> last_user(storage.buffers.size());
  for (const OpenGroup& open : groups) {
    for (const Localities* accesses : {&open.reads, &open.writes}) {
      for (const auto& [buffer, rows] : *accesses) last_user[buffer] = &open;
    }
  }
  for (const OpenGroup& open : groups) {
    for (const auto& [id, rows] : open.reads) {
      const Buffer& spent = storage.buffers[id];
      const Statement& first = *open.group.statements[0];
      const bool is_spent_product = !open.group.keeps_product && id == first.writes[0];
      if (spent.kind != Buffer::Kind::workspace || last_user[id] != &open || rows % open.group.rows != 0 ||
          (open.writes.contains(id) && !is_spent_product) || (open.group.is_library() && reads(first, id, storage)))
        continue;
      // From the last statement back to the last one that reads it.
      for (const Statement* statement : std::views::reverse(open.group.statements)) {
        Buffer& result = storage.buffers[statement->writes[0]];
        const bool fits = result.kind == Buffer::Kind::workspace && result.elements == spent.elements &&
                          result.bytes() == spent.bytes();
        if (fits && result.overwrites < 0 && reads_in_step(*statement, id, storage)) {
          result.overwrites = spent.overwrites >= 0 ? spent.overwrites : id;
          break;
        }
        if (reads(*statement, id, storage)) break;
      }
    }
  }
}

}  // namespace

std::vector<Group> group_statements(const Function& function, const std::vector<Statement>& statements,
                                    Storage& storage, bool for_gpu) {
  std::vector<OpenGroup> groups, run;
  const EpilogueFinder epilogues(function, statements, storage);
  const auto close_run = [&] {
    if (for_gpu && !groups.empty() && function.nodes[groups.back().group.statements[0]->target].op == Op::matmul)
      epilogues.take(groups.back(), run);
    for (OpenGroup& open : run) {
      if (!for_gpu) join_rows(open.group);
      groups.push_back(std::move(open));
    }
    run.clear();
  };
  for (const Statement& statement : statements) {
    if (statement.kind == Statement::Kind::library) {
      close_run();
      groups.push_back(group_of(statement, storage));
    } else {
      place(group_of(statement, storage), run, for_gpu);
    }
  }
  close_run();
  find_row_scratch(groups, storage);
  overwrite_spent_inputs(groups, storage);
  std::vector<Group> result;
  result.reserve(groups.size());
  for (OpenGroup& open : groups) result.push_back(std::move(open.group));
  return result;
}

}  // namespace scoria
