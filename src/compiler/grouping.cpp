#include <algorithm>
#include <numeric>
#include <ranges>

#include "compiler/fusion.h"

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

// Into the latest related kernel since the last library call, if it can reach one.
void place(OpenGroup next, std::vector<OpenGroup>& run) {
  int64_t position = std::ssize(run);
  for (; position > std::max<int64_t>(0, std::ssize(run) - kLookBack); --position) {
    OpenGroup& earlier = run[position - 1];
    const Relation relation = relate(earlier, next);
    // Scalars stay alone. Joined, they would make kernels that differ with the number of layers.
    const bool has_scalar = earlier.group.statements[0]->elements == 1 || next.group.statements[0]->elements == 1;
    const bool stays_parallel =
        relation.rows >= kEnoughRows || (earlier.group.work + next.group.work <= kSmallWork && !has_scalar);
    if ((relation.is_ordered || relation.shares_rows) && stays_parallel &&
        earlier.group.statements.size() < kMostStatements) {
      earlier.group.statements.push_back(next.group.statements[0]);
      earlier.group.rows = relation.rows;
      earlier.group.work += next.group.work;
      merge(earlier.reads, next.reads);
      merge(earlier.writes, next.writes);
      return;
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

void find_row_scratch(const std::vector<OpenGroup>& groups, Storage& storage) {
  std::vector<int> users(storage.buffers.size());
  for (const OpenGroup& open : groups) {
    for (const auto& [buffer, rows] : open.writes) ++users[buffer];
    for (const auto& [buffer, rows] : open.reads) users[buffer] += open.writes.contains(buffer) ? 0 : 1;
  }
  for (const OpenGroup& open : groups) {
    int64_t room = kMostScratchBytes;
    for (const auto& [id, rows] : open.writes) {
      Buffer& buffer = storage.buffers[id];
      const int64_t bytes = buffer.bytes() / open.group.rows;
      if (open.group.is_library() || buffer.kind != Buffer::Kind::workspace || users[id] > 1 || bytes > room) continue;
      buffer.kind = Buffer::Kind::row_scratch;
      room -= bytes;
    }
  }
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
      if (spent.kind != Buffer::Kind::workspace || last_user[id] != &open || open.writes.contains(id) ||
          rows % open.group.rows != 0)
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
        if (std::ranges::any_of(statement->reads,
                                [&](const auto& read) { return storage.buffer_of[read.first] == id; }))
          break;
      }
    }
  }
}

}  // namespace

std::vector<Group> group_statements(const std::vector<Statement>& statements, Storage& storage) {
  std::vector<OpenGroup> groups, run;
  const auto close_run = [&] {
    for (OpenGroup& open : run) {
      join_rows(open.group);
      groups.push_back(std::move(open));
    }
    run.clear();
  };
  for (const Statement& statement : statements) {
    if (statement.kind == Statement::Kind::library) {
      close_run();
      groups.push_back(group_of(statement, storage));
    } else {
      place(group_of(statement, storage), run);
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
