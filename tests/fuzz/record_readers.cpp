// What Scoria and its peers have stored, each with the report that is made from it.
#include "fuzz/readers.h"
#include "interop/paddlerec/commands.h"
#include "interop/torchtitan/checkpoint_record.h"
#include "tasks/rows/checkpoints.h"
#include "tools/bench/commands.h"
#include "tools/bench/run_order.h"
#include "tools/bench/summary.h"
#include "tools/jobs/journal.h"
#include "tools/jobs/times.h"
#include "tools/research/history.h"
#include "tools/validate/commands.h"
#include "train/page.h"

namespace scoria::fuzz {
namespace {

void report_bench(const Path& file) {
  bench::report({.runs = {file}});
  bench::report_page(bench::read_results({file}));
  bench::compare({.runs = {file, file}});
}

void convert_like(const Path& file) {
  const Path table = file.parent_path() / "new.csv";
  write_file(table, "shop,price,bought\ns1,3,1\nother,,0\n", false);
  paddlerec::convert({.files = {table}, .out = file.parent_path() / "out", .like = file.parent_path()});
}

void read_campaign(const Path& file) {
  const research::History history = research::History::load(file);
  history.results_tsv();
  history.noise_pool(history.best().device).deviation();
  history.protocol.changes_in(read_file(file));
}

}  // namespace

std::vector<Reader> record_readers() {
  return {
      {"bench-events",
       "one.D0.data",
       {fixture_file("bench/one.D0.data"), R"({"event": "data", "data": {"loss": NaN, "rate": -Infinity}})"},
       report_bench},
      {"bench-table", "table.csv",
       with_published(
           {"bench,fail,n,ngpu,perf,sem%,std%,peak_memory,score,weight\na,0,8,1,12.5,0.1%,2.0%,1000,100.0,1.00\nb,1,1,"
            "8,nan,nan%,nan%,nan,nan,0\n"},
           "milabench", ".csv"),
       report_bench},
      {"bench-order",
       "run.json",
       {fixture_file("bench/run.json")},
       [](const Path& file) { bench::load_order(file.parent_path()); }},
      {"times",
       "times.json",
       {R"({"default": {"default": {"a": 1.5, "b": {"Class": 2}}}})", fixture_file("jobs/results.json")},
       [](const Path& file) { jobs::read_times(file, ""); }},
      {"journal",
       "journal.jsonl",
       {fixture_file("jobs/journal.jsonl"),
        R"({"format": 1, "run": "r", "key": "k"})"
        "\n"
        R"({"name": "a", "status": "passed", "class": null, "reason": "", "tries": []})"},
       [](const Path& file) {
         write_file(file.parent_path() / ".sources", jobs::Sources().stored(), false);
         jobs::Journal(file.parent_path(), "k", {}, true);
         std::filesystem::remove_all(file.parent_path() / ".earlier");
       }},
      {"validation",
       "results.json",
       {fixture_file("validation/results.json")},
       [](const Path& file) { validate::merge_results({file.parent_path()}, file.parent_path() / "out"); }},
      {"job-checkpoint",
       "checkpoint.json",
       {fixture_file("job/checkpoint/step-2/checkpoint.json")},
       [](const Path& file) { torchtitan::progress_in(file.parent_path()); }},
      {"rec-checkpoint",
       "checkpoint.json",
       {fixture_file("rec/0/checkpoint.json")},
       [](const Path& file) { rows::read_saved_run(file.parent_path()); }},
      {"columns", "columns.json", {fixture_file("table/columns.json")}, convert_like},
      {"campaign", "history.json", {fixture_file("expected/history.json")}, read_campaign},
      {"events", "events.jsonl", {fixture_file("run/events.jsonl")}, [](const Path& file) {
         page_of_run(file, Json::object(), "", {});
         research::StepReader reader(file);
         reader.read();
         research::is_hopeless(reader.steps(), {research::thinned(reader.steps())});
       }}};
}

}  // namespace scoria::fuzz
