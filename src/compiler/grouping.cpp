#include "compiler/grouping.h"

#include <algorithm>
#include <numeric>
#include <ranges>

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

// Into the latest related kernel since the last library call, if it can reach one.
void place(OpenGroup next, std::vector<OpenGroup>& run, bool for_gpu) {
  int64_t position = std::ssize(run);
  for (; position > std::max<int64_t>(0, std::ssize(run) - kLookBack); --position) {
    OpenGroup& earlier = run[position - 1];
    const Relation relation = relate(earlier, next);
    if ((relation.is_ordered || relation.shares_rows) &&
        stays_parallel(earlier.group, next.group, relation.rows, for_gpu) &&
        earlier.group.statements.size() < kMostStatements) {
      earlier.group.rows = relation.rows;
      return absorb(earlier, next);
    }
    if (relation.is_ordered) break;
  }
  // A small kernel goes early, so that it does not come between large statements that need it.
  const auto place = next.group.work <= kSmallWork ? run.begin() + position : run.end();
  run.insert(place, std::move(next));
}

void join_rows(Group& group) {
  int64_t longest = 1;
  for (const Statement* statement : group.statements) longest = std::max(longest, statement->elements / group.rows);
  const int64_t fewest_rows = group.work <= kSmallWork ? 1 : kEnoughRows;
  int64_t factor = std::min(kRowElements / longest, group.rows / fewest_rows);
  while (factor > 1 && group.rows % factor != 0) --factor;
  group.rows /= std::max<int64_t>(factor, 1);
}

// Whether each element of the product can be taken through the statements on its own.
bool can_be_epilogue(const OpenGroup& matmul, const OpenGroup& open, const Storage& storage) {
  const int product = matmul.group.statements[0]->writes[0];
  const int64_t elements = storage.buffers[product].elements;
  const auto is_in_step = [&](const auto& read) {
    const bool is_made_here = read.first == product || open.writes.contains(read.first);
    return !is_made_here || (read.second == elements && storage.buffers[read.first].elements == elements);
  };
  // Other workgroups are still reading the matmul's operands.
  const auto fits = [&](const Statement* statement) {
    return statement->kind != Statement::Kind::reduce && statement->elements == elements &&
           !matmul.reads.contains(statement->writes[0]) && statement->writes[0] != product;
  };
  return open.reads.contains(product) && std::ranges::all_of(open.reads, is_in_step) &&
         std::ranges::all_of(open.group.statements, fits);
}

// Moves a kernel of the run that follows a matmul into that matmul, if one needs nothing else from the run.
void take_epilogue(OpenGroup& matmul, std::vector<OpenGroup>& run, const Storage& storage) {
  for (auto open = run.begin(); open != run.end(); ++open) {
    const auto must_precede = [&](const OpenGroup& earlier) { return relate(earlier, *open).is_ordered; };
    if (!can_be_epilogue(matmul, *open, storage) || std::any_of(run.begin(), open, must_precede)) continue;
    absorb(matmul, *open);
    run.erase(open);
    return;
  }
}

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
  const auto close_run = [&] {
    if (for_gpu && !groups.empty() && function.nodes[groups.back().group.statements[0]->target].op == Op::matmul)
      take_epilogue(groups.back(), run, storage);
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
