#include <cmath>

#include "base/text.h"
#include "support/machines.h"
#include "support/text.h"
#include "tools/bench/commands.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::string event(const char* kind, const Json& data) {
  return to_text({{"event", kind}, {"data", data}, {"pipe", nullptr}}) + "\n";
}

class Bench : public testing::Test {
 protected:
  struct Process {
    std::string bench;
    std::vector<double> rates;
    int gpu = 0;
    std::optional<int> status = 0;  // Nothing if it never ends.
    double weight = 1;
    std::string more;
  };

  void record(const std::string& run, const Process& process) const {
    std::string text = event("config", {{"name", process.bench}, {"weight", process.weight}, {"device", process.gpu}}) +
                       event("start", {{"time", 100}});
    for (const double rate : process.rates) text += event("data", {{"task", "train"}, {"rate", rate}});
    text += process.more +
            (process.status ? event("end", {{"time", 110}, {"return_code", *process.status}}) : R"({"event": "da)");
    put(folder_ / run / fmt::format("{}.D{}.data", process.bench, process.gpu), text);
  }

  Json report(const Path& run, const std::string& config = "") const {
    return Json::parse(bench::report({{folder_ / run}, config, folder_ / "page.html"}).json);
  }

  TemporaryDirectory folder_;
};

TEST_F(Bench, ARowFollowsMilabenchsFormulas) {
  std::string samples;
  for (const int used : {10, 20, 30, 40, 99})
    samples += event("data", {{"gpudata",
                               {{"0", {{"memory", {used, 100}}, {"load", 1}, {"power", 200}}},
                                {"1", {{"memory", {77, 100}}, {"load", 1}}}}}});
  record("run", {"a", {1, 10, 10, 10, 99}, 0, 0, 1, samples});
  record("run", {"a", {20}, 1});
  const Json result = report("run"), &row = result["benches"]["a"];
  EXPECT_EQ(row["perf"], 12.5);
  EXPECT_DOUBLE_EQ(row["std_pct"], 100 * std::sqrt(18.75) / 12.5);
  EXPECT_DOUBLE_EQ(row["sem_pct"], 50 * std::sqrt(18.75) / 12.5);
  EXPECT_EQ(row["score"], 30);
  EXPECT_EQ(row["peak_memory"], 40);
  EXPECT_EQ(row["energy_kj"], 2);
  EXPECT_DOUBLE_EQ(result["score"], 31);
  EXPECT_EQ(result["is_complete"], true);
  EXPECT_THAT(result["findings"].get<std::vector<std::string>>(), ElementsAre(HasSubstr("GPU 0 straggles, at 50%")));
}

TEST_F(Bench, EachWayToFallShortIsToldApart) {
  const std::string nan_loss = R"({"event": "data", "data": {"loss": NaN, "note": "a \" NaN"}})"
                               "\n";
  record("run", {"sound", {99}});
  record("run", {"crashed",
                 {5},
                 0,
                 1,
                 1,
                 event("line", "<script>x</script>\n") + event("error", {{"type", "<b>Oom"}, {"message", "full"}})});
  record("run", {"cut", {5}, 0, std::nullopt});
  record("run", {"diverged", {5}, 0, 0, 0, nan_loss});
  record("run", {"stopped", {5}, 0, -15, 0, nan_loss + event("stop", nullptr)});
  put(folder_ / "run/large.0.data", event("message", {{"message", "Skip large: it needs 2 nodes"}}));
  const Json result = report("run");
  EXPECT_DOUBLE_EQ(result["score"], 10);
  EXPECT_EQ(result["failure_rate"], 0.5);
  EXPECT_EQ(result["is_complete"], false);
  for (const auto& [name, status] : {std::pair{"sound", "passed"},
                                     {"crashed", "failed"},
                                     {"cut", "truncated"},
                                     {"diverged", "failed"},
                                     {"stopped", "passed"},
                                     {"large", "skipped"}})
    EXPECT_EQ(result["benches"][name]["status"], status) << name;
  EXPECT_THAT(
      result["findings"].get<std::vector<std::string>>(),
      AllOf(Contains(HasSubstr("stopped: the loss was not finite")), Contains(HasSubstr("cut.D0.data: truncated"))));
  EXPECT_THAT(read_file(folder_ / "page.html"), AllOf(HasSubstr("(incomplete)"), HasSubstr("&#60;script&#62;x"),
                                                      Not(HasSubstr("<script")), Not(HasSubstr("<b>"))));
}

TEST_F(Bench, ASuiteFileGivesTheWeightsAndWhatWasNotRun) {
  record("run", {"llama3.1", {999}});
  put(folder_ / "base.yaml",
      "_base: {enabled: false, weight: 1}\nllama3.1: {inherits: _base}\nother: {inherits: _base}\noff: {inherits: "
      "_base}\n");
  put(folder_ / "suite.yaml", "include: [base.yaml]\nllama3.1: {enabled: true}\nother: {enabled: true, weight: 2}\n");
  const Json result = report("run", folder_ / "suite.yaml");
  EXPECT_DOUBLE_EQ(result["score"], 10);
  EXPECT_EQ(result["failure_rate"], 0);
  EXPECT_EQ(result["benches"]["other"]["status"], "not run");
  EXPECT_FALSE(result["benches"].contains("off"));
  for (const auto& [text, message] : {std::pair{"a: {inherits: b}", "suite.yaml:1: there is no bench 'b'"},
                                      {"a: {inherits: a}", "inherits from itself"},
                                      {"include: [suite.yaml]", "includes itself"},
                                      {"a:\n  weight: much", "suite.yaml:2: a weight must be"}}) {
    put(folder_ / "suite.yaml", text);
    EXPECT_THAT(error_of([&] { report("run", folder_ / "suite.yaml"); }), HasSubstr(message));
  }
}

TEST_F(Bench, ATableIsReadHoweverItWasSaved) {
  const std::string table = "bench,fail,n,ngpu,sem%,score,weight\na,0,1,1,1.5%,1599.00,1\nb,1,1,1,nan,nan,1\n";
  for (const std::string& text : {table, "Node 7\n" + replace_all(replace_all(table, ",", ";"), ".", ","),
                                  replace_all(table, "1599.00", "\"1,599\"")}) {
    put(folder_ / "table.csv", text);
    const Json result = report("table.csv");
    EXPECT_DOUBLE_EQ(result["score"], 40) << text;
    EXPECT_DOUBLE_EQ(result["benches"]["a"]["sem_pct"], 1.5);
  }
  put(folder_ / "table.csv", replace_all(table, "1599.00", "fast"));
  EXPECT_THAT(error_of([&] { report("table.csv"); }), HasSubstr("table.csv:2: column 'score': 'fast' is not a number"));
  EXPECT_THAT(error_of([&] { report(""); }), HasSubstr("there are no .data files here"));
}

TEST_F(Bench, AComparisonUsesSharedBenchesAndCanFail) {
  record("old", {"a", {9, 11}});
  record("old", {"b", {10}});
  record("old", {"unweighted", {10}, 0, 0, 0});
  record("old", {"dropped", {1000}});
  record("new", {"a", {40}});
  record("new", {"b", {10}});
  record("new", {"unweighted", {1}, 0, 0, 0});
  const auto compare = [&](const std::string& least) {
    return run_scoria({"bench", "compare", folder_ / "old", folder_ / "new", "--json", "--fail-below", least});
  };
  const ProcessResult passed = compare("1.9");
  ASSERT_EQ(passed.exit_code, 0) << passed.errors;
  const Json run = Json::parse(passed.output)["runs"][0];
  EXPECT_DOUBLE_EQ(run["ratio"], 2);
  EXPECT_DOUBLE_EQ(run["benches"]["a"]["high"], 4 * std::exp(1.96 * 0.1 / std::sqrt(2)));
  EXPECT_DOUBLE_EQ(run["low"], 2 * std::exp(-1.96 * 0.05 / std::sqrt(2)));
  EXPECT_EQ(run["absent"], Json({"dropped"}));
  EXPECT_EQ(compare("2.1").exit_code, 1);
  record("new", {"dropped", {}, 0, 1});
  EXPECT_THAT(compare("1.9").errors, HasSubstr("these ran in the baseline, but not here: dropped"));
}

TEST_F(Bench, ThePublishedResultsAreReproduced) {
  const std::optional<Path> data = test_data("milabench");
  if (!data) GTEST_SKIP() << "it needs SCORIA_TEST_DATA";
  ASSERT_TRUE(run_process({{"tar", "xzf", *data / "l40s.tar.gz", "-C", folder_.path()}}, 60).succeeded());
  // A dash stands for what is not known.
  const std::string published =
      replace_all(replace_all(read_file(*data / "l40s.report.txt"), "nan%", "   -"), " nan ", "   - ");
  EXPECT_THAT(run_scoria({"bench", "report", "--runs", folder_ / "l40s"}).output,
              AllOf(testing::StartsWith(published.substr(0, published.find("\nErrors"))), HasSubstr("\n33 errors, ")));
  EXPECT_NEAR(report("l40s", *data / "suite/standard.yaml")["failure_rate"], 0.2324, 5e-5);
  EXPECT_NEAR(report(*data / "mi325_table1.csv")["score"], 597.83, 0.005);
  EXPECT_NEAR(report(*data / "mi325_table2.csv")["score"], 7150.17, 0.06);
  const Json run =
      Json::parse(bench::compare({{*data / "mi325_table1.csv", *data / "mi325_table2.csv"}}).json)["runs"][0];
  EXPECT_EQ(run["counted"], 17);
  EXPECT_NEAR(run["ratio"], 1.14, 0.005);
}

}  // namespace
}  // namespace scoria
