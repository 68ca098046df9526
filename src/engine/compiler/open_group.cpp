#include "engine/compiler/open_group.h"

#include <algorithm>
#include <numeric>

namespace scoria::inline compiler {
namespace {

void merge(Localities& into, const Localities& from) {
  for (const auto& [buffer, rows] : from) into[buffer] = std::gcd(into[buffer], rows);
}

}  // namespace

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

}  // namespace scoria::inline compiler
