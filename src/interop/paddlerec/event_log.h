#pragma once

// Gives each row of a log its user's earlier events. A row sees only what came strictly before it, and nothing of a
// share that is held out from it.

#include <deque>

#include "data/external_sort.h"
#include "interop/paddlerec/tables.h"

namespace scoria::paddlerec {

// Each user's last events, one in a line, for later rows to go on from.
constexpr const char* kEventsFile = "events.jsonl";

class EventLog {
 public:
  explicit EventLog(size_t length) : length_(length) {}

  void add_stored(const Path& file);
  // `ids` has one for each history, or none if the row is no event.
  void add(const TableRow& row, const std::string& user, const std::vector<int64_t>& ids);
  // An empty path stores nothing.
  void finish(const Path& stored);
  // For each row in turn: its events from the earliest, with the ids of each side by side.
  std::vector<int64_t> next_history();

 private:
  struct Event {
    double time;
    uint64_t share;
    std::string ids;

    bool operator==(const Event&) const = default;
  };

  void add(std::string_view user, double time, uint64_t row, Share share, const std::vector<int64_t>& ids);

  size_t length_;
  ExternalSort by_user_, by_row_;
};

}  // namespace scoria::paddlerec
