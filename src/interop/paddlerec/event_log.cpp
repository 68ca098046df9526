#include "interop/paddlerec/event_log.h"

#include <cstring>

#include "base/error.h"
#include "data/records.h"

namespace scoria::paddlerec {
namespace {

constexpr uint64_t kNoRow = UINT64_MAX;

std::vector<int64_t> ids_in(std::string_view bytes) {
  std::vector<int64_t> ids(bytes.size() / sizeof(int64_t));
  if (!ids.empty()) std::memcpy(ids.data(), bytes.data(), bytes.size());
  return ids;
}

}  // namespace

void EventLog::add(std::string_view user, double time, uint64_t row, Share share, const std::vector<int64_t>& ids) {
  const std::string_view bytes(reinterpret_cast<const char*>(ids.data()),
                               user.empty() ? 0 : ids.size() * sizeof(int64_t));
  by_user_.add(SortKey().text(user).real(time).integer(row).integer(share).text(bytes).bytes());
}

void EventLog::add(const TableRow& row, const std::string& user, const std::vector<int64_t>& ids) {
  add(user, row.time, row.number, row.share, ids);
}

void EventLog::add_stored(const Path& file) try {
  for_each_record(file, [&](const Json& event) {
    add(event.at("user").get<std::string>(), event.at("time"), kNoRow, kTest, event.at("ids"));
    return true;
  });
} catch (const Json::exception&) {
  refuse("{}: damaged, or not written by scoria rec convert", file.string());
}

void EventLog::finish(const Path& stored) {
  std::ofstream file(stored);
  for (std::optional<std::string> record = by_user_.next(); record;) {
    const std::string user(SortedRecord(*record).text());
    // Those of the present time wait, since rows of one time must not see each other.
    std::deque<Event> past, present;
    const auto keep = [&](std::deque<Event>& events, const Event& event) {
      events.push_back(event);
      if (events.size() > length_) events.pop_front();
    };
    const auto advance = [&] {
      for (const Event& event : std::exchange(present, {})) keep(past, event);
    };
    for (; record; record = by_user_.next()) {
      stop_if_interrupted();
      SortedRecord parts(*record);
      if (parts.text() != user) break;
      const double time = parts.real();
      const uint64_t row = parts.integer();
      const Event own{time, parts.integer(), std::string(parts.text())};
      if (!present.empty() && present.back().time < time) advance();
      std::string seen;
      for (const Event& event : past) seen += event.share <= own.share ? event.ids : "";
      if (row != kNoRow) by_row_.add(SortKey().integer(row).text(seen).bytes());
      // A later table may have a stored event again.
      if (!own.ids.empty() && (row != kNoRow || std::ranges::count(present, own) == 0)) keep(present, own);
    }
    advance();
    for (const Event& event : past)
      file << to_text({{"user", user}, {"time", event.time}, {"ids", ids_in(event.ids)}}) << '\n';
  }
  if (!stored.empty() && !file.flush()) fail_to_store("{}: cannot write it: {}", stored.string(), system_error_text());
}

std::vector<int64_t> EventLog::next_history() {
  const std::optional<std::string> record = by_row_.next();
  if (!record) fail("a table has changed while it was read");
  SortedRecord parts(*record);
  parts.integer();
  return ids_in(parts.text());
}

}  // namespace scoria::paddlerec
