#include "engine/compiler/grouping.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "engine/compiler/epilogues.h"

namespace scoria::inline compiler {
namespace {

constexpr size_t kMostStatements = 32;
// Kernels that a statement may move back over. It keeps the pass linear.
constexpr int64_t kLookBack = 16;
// Rows are joined up to this length, so that work done once a row is vectorized too.
constexpr int64_t kRowElements = 2048;
// Half of the smallest stack that glibc gives a thread by default.
constexpr int64_t kMostScratchBytes = 1 << 20;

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
    // The other workgroups of a row epilogue's launch may still be at an earlier part of it.
    const auto is_read_in_launch = [&](int buffer) {
      for (const OpenGroup* part = &open; part->group.is_row_epilogue();) {
        if ((--part)->reads.contains(buffer)) return true;
      }
      return false;
    };
    for (const auto& [id, rows] : open.reads) {
      const Buffer& spent = storage.buffers[id];
      // All of a team read such a short row, and a row epilogue has no barrier to wait for them with.
      if (open.group.is_row_epilogue() &&
          (spent.elements <= open.group.rows * 2 * kHalfVector || is_read_in_launch(id)))
        continue;
      const Statement& first = *open.group.statements[0];
      const bool is_spent_product = open.group.is_library() && !open.group.keeps_product && id == first.writes[0];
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
                                    Storage& storage, const std::optional<gpu::Architecture>& gpu) {
  const bool for_gpu = gpu.has_value();
  std::vector<OpenGroup> groups, run;
  std::optional<EpilogueFinder> epilogues;
  if (gpu) epilogues.emplace(function, statements, storage, *gpu);
  const auto close_run = [&] {
    if (epilogues && !groups.empty()) epilogues->take(groups, run);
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

}  // namespace scoria::inline compiler
