#include "tools/jobs/history.h"

#include <sqlite3.h>

#include <memory>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/formats.h"
#include "base/host.h"
#include "base/module.h"
#include "fleet/system_files.h"

namespace scoria::jobs {
namespace {

constexpr const char* kTables = R"(
CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, source TEXT, folder TEXT, host TEXT, recorded REAL);
CREATE TABLE IF NOT EXISTS results (run TEXT REFERENCES runs, name TEXT, status TEXT, class TEXT, attempts INTEGER,
                                    seconds REAL, timed_out INTEGER, reason TEXT, PRIMARY KEY (run, name));
CREATE INDEX IF NOT EXISTS runs_by_source ON runs (source, recorded);
)";
// Of recent runs only, so that a long history does not slow each start.
constexpr const char* kTimes = R"(
SELECT name, avg(seconds) FROM (
  SELECT name, seconds, row_number() OVER (PARTITION BY name ORDER BY recorded DESC) AS age
  FROM (SELECT id, recorded FROM runs WHERE source = ? ORDER BY recorded DESC LIMIT 100) JOIN results ON run = id
  WHERE status = 'passed' OR timed_out)
WHERE age <= 3 GROUP BY name
)";

struct Sqlite {
  decltype(&sqlite3_open) open;
  decltype(&sqlite3_close) close;
  decltype(&sqlite3_busy_timeout) busy_timeout;
  decltype(&sqlite3_exec) exec;
  decltype(&sqlite3_prepare_v2) prepare_v2;
  decltype(&sqlite3_finalize) finalize;
  decltype(&sqlite3_reset) reset;
  decltype(&sqlite3_step) step;
  decltype(&sqlite3_bind_double) bind_double;
  decltype(&sqlite3_bind_text) bind_text;
  decltype(&sqlite3_column_int) column_int;
  decltype(&sqlite3_column_double) column_double;
  decltype(&sqlite3_column_text) column_text;
  decltype(&sqlite3_errmsg) errmsg;
};

const Sqlite& sqlite() {
  static const Sqlite loaded = [] {
    const Module module = Module::own_or_installed("libsqlite3.so.0");
    Sqlite functions{};
    module.bind(functions.open, "sqlite3_open");
    module.bind(functions.close, "sqlite3_close");
    module.bind(functions.busy_timeout, "sqlite3_busy_timeout");
    module.bind(functions.exec, "sqlite3_exec");
    module.bind(functions.prepare_v2, "sqlite3_prepare_v2");
    module.bind(functions.finalize, "sqlite3_finalize");
    module.bind(functions.reset, "sqlite3_reset");
    module.bind(functions.step, "sqlite3_step");
    module.bind(functions.bind_double, "sqlite3_bind_double");
    module.bind(functions.bind_text, "sqlite3_bind_text");
    module.bind(functions.column_int, "sqlite3_column_int");
    module.bind(functions.column_double, "sqlite3_column_double");
    module.bind(functions.column_text, "sqlite3_column_text");
    module.bind(functions.errmsg, "sqlite3_errmsg");
    return functions;
  }();
  return loaded;
}

Path history_file() { return scoria_home() / "history.sqlite"; }

// The default journal is kept, since a write-ahead log does not work in a home on a network.
class Database {
 public:
  using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

  Database() {
    sqlite3* opened = nullptr;
    const int status = sqlite().open(history_file().c_str(), &opened);
    connection_.reset(opened);
    check(status);
    sqlite().busy_timeout(opened, 30000);
    const Statement version = prepare("PRAGMA user_version");
    step(version);
    format_ = sqlite().column_int(version.get(), 0);
    kHistoryFormat.check(history_file(), format_);
  }

  bool is_new() const { return format_ == 0; }
  void execute(const std::string& script) const {
    check(sqlite().exec(connection_.get(), script.c_str(), nullptr, nullptr, nullptr));
  }

  Statement prepare(const char* text) const {
    sqlite3_stmt* statement = nullptr;
    check(sqlite().prepare_v2(connection_.get(), text, -1, &statement, nullptr));
    return {statement, sqlite().finalize};
  }

  // Starts it again with these values. Gives whether there is a row.
  template <class... Values>
  bool start(const Statement& statement, const Values&... values) const {
    sqlite().reset(statement.get());
    int place = 0;
    (check(bind(statement.get(), ++place, values)), ...);
    return step(statement);
  }
  bool step(const Statement& statement) const { return check(sqlite().step(statement.get())) == SQLITE_ROW; }

 private:
  static int bind(sqlite3_stmt* statement, int place, double value) {
    return sqlite().bind_double(statement, place, value);
  }
  static int bind(sqlite3_stmt* statement, int place, const std::string& text) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): SQLite's own constant.
    return sqlite().bind_text(statement, place, text.data(), static_cast<int>(text.size()), SQLITE_TRANSIENT);
  }

  int check(int status) const {
    if (status != SQLITE_OK && status != SQLITE_ROW && status != SQLITE_DONE)
      fail("{}: {}", history_file().string(), sqlite().errmsg(connection_.get()));
    return status;
  }

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_{nullptr, sqlite().close};
  int format_ = 0;
};

std::string name_of(const Path& path) {
  std::error_code error;
  const Path resolved = std::filesystem::canonical(path, error);
  return error ? std::filesystem::absolute(path) : resolved;
}

}  // namespace

Times times_in_history(const Path& source) try {
  Times times;
  if (!is_there(history_file())) return times;
  const Database database;
  if (database.is_new()) return times;
  const Database::Statement query = database.prepare(kTimes);
  for (bool has_row = database.start(query, name_of(source)); has_row; has_row = database.step(query))
    times[reinterpret_cast<const char*>(sqlite().column_text(query.get(), 0))] = sqlite().column_double(query.get(), 1);
  return times;
} catch (const Error& error) {
  warn("cannot read the history: {}", error.what());
  return {};
}

void record_in_history(const Path& source, const std::string& run_id, const Path& folder,
                       const std::vector<JobResult>& results) try {
  make_directories(scoria_home());
  const Database database;
  database.execute(fmt::format("BEGIN IMMEDIATE; {} PRAGMA user_version = {};", kTables, kHistoryFormat.number));
  database.start(database.prepare("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?)"), run_id, name_of(source),
                 name_of(folder), host_name(), unix_time());
  const Database::Statement insert =
      database.prepare("INSERT OR REPLACE INTO results VALUES (?, ?, ?, nullif(?, ''), ?, ?, ?, ?)");
  for (const JobResult& result : results) {
    const bool timed_out = !result.attempts.empty() && result.attempts.back().timed_out;
    database.start(insert, run_id, result.name, result.status, result.failure_class,
                   static_cast<double>(result.attempts.size()), result.seconds(), timed_out ? 1.0 : 0.0, result.reason);
  }
  database.execute("COMMIT");
} catch (const Error& error) {
  warn("this run is not in the history: {}", error.what());
}

}  // namespace scoria::jobs
