// `scoria bench run`, mostly on outside commands, which start at once.
#include <csignal>

#include "support/machines.h"
#include "support/text.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class BenchRun : public testing::Test {
 protected:
  // A bench of the suite that runs a shell script.
  void add(const std::string& name, const std::string& script, const std::string& keys = "") {
    put(folder_ / (name + ".sh"), script + "\n");
    suite_ += fmt::format("{0}: {{command: [sh, {0}.sh], {1}}}\n", name, keys);
  }

  Command command(Arguments more = {}, const Environment& environment = {}) const {
    put(folder_ / "suite.yaml", suite_);
    more.insert(more.begin(), {"bench", "run", "--config", folder_ / "suite.yaml", "--out", out(), "--json"});
    return machine_.command(more, environment);
  }

  Json run(const Arguments& more = {}, int status = 0, const Environment& environment = {}) const {
    const ProcessResult result = run_process(command(more, environment), 300);
    EXPECT_EQ(result.exit_code, status) << result.errors;
    return Json::parse(result.output);
  }

  std::string refusal(const Arguments& more = {}) const {
    const ProcessResult result = run_process(command(more), 60);
    EXPECT_EQ(result.exit_code, 2) << result.errors;
    EXPECT_FALSE(std::filesystem::exists(out()));
    return result.errors;
  }

  Path out() const { return folder_ / "a run"; }
  static std::vector<std::string> findings(const Json& result) { return result["findings"]; }

  const SyntheticMachine machine_{{{}, {}}};
  TemporaryDirectory folder_;
  std::string suite_;
};

constexpr const char* kOneRate = R"(echo '{"rate": 10}')";

TEST_F(BenchRun, EachGpuGetsAProcessOrAllGetAJobAndTheirSensorsAreRead) {
  for (const int gpu : {0, 1}) {
    put(machine_.card(gpu) / "gpu_busy_percent", "90\n");
    put(machine_.card(gpu) / "mem_info_vram_used", fmt::format("{}\n", (gpu + 3) << 20));
    put(machine_.card(gpu) / "hwmon/hwmon0/power1_average", "250000000\n");
  }
  add("each",
      fmt::format(R"(until grep -q gpudata "{}/each.R0.D$ROCR_VISIBLE_DEVICES.data"; do sleep 0.05; done
                             echo "{{\"rate\": $((100 + 100 * ROCR_VISIBLE_DEVICES)), \"units\": \"frames/s\"}}")",
                  out().string()),
      "weight: 1");
  add("all", R"(test "$ROCR_VISIBLE_DEVICES $MOOD $*" = "0,1 calm --fast --sizes 1 a,b" && echo "did 1,500.5 it/s")",
      "plan: {method: njobs, n: 3}, rate_pattern: '([0-9.,]+) it/s', env: {MOOD: calm}, "
      "argv: {--fast: true, --slow: false, --sizes: [1, 'a,b']}");
  const Json result = run({"--repeat", "2"}), &each = result["benches"]["each"], &all = result["benches"]["all"];
  EXPECT_EQ(each["n"], 4);
  EXPECT_EQ(each["score"], 300);
  EXPECT_EQ(each["units"], "frames/s");
  EXPECT_EQ(each["peak_memory"], 4);
  EXPECT_GT(each["energy_kj"], 0);
  EXPECT_EQ(all["n"], 6);
  EXPECT_EQ(all["ngpu"], 2);
  EXPECT_EQ(all["score"], 1500.5);
  EXPECT_EQ(result["systems"][0]["n_gpu"], 2);
  EXPECT_THAT(findings(result),
              ElementsAre(HasSubstr("cannot be compared with milabench's"), HasSubstr("GPU 0 straggles, at 50%")));
  EXPECT_TRUE(std::filesystem::exists(out() / "all.R1.2.data"));
}

TEST_F(BenchRun, WarmUpIsLeftOutAndAnEndlessCommandIsStopped) {
  add("endless", R"(i=0; while true; do i=$((i + 1)); printf '{"rate": %d}\r' $i; sleep 0.01; done)",
      "voir: {options: {skip: 2, stop: 3}}");
  const Json bench = run({"--ngpu", "1"})["benches"]["endless"];
  EXPECT_EQ(bench["perf"], 4);
  EXPECT_EQ(bench["status"], "passed");
}

TEST_F(BenchRun, TheSuiteGoesOnAfterFailuresAndExitsWithOne) {
  add("crashes", fmt::format("{}; echo '<script>alert(1)</script>' >&2; exit 3", kOneRate), "weight: 1");
  add("diverges", R"(echo '{"loss": NaN}'; while sleep 0.01; do echo '{"rate": 1}'; done)",
      "voir: {options: {stop: 2}}");
  add("hangs", "sleep 1000", "max_duration: 0.1");
  add("idles", "true");
  add("passes", kOneRate, "weight: 1");
  add("spans", kOneRate, "num_machines: 2");
  const Json result = run({"--ngpu", "1"}, 1);
  EXPECT_THAT(column<std::string>(result["errors"], "cause"),
              ElementsAre(HasSubstr("exited with status 3"), HasSubstr("loss was not finite"),
                          HasSubstr("ran past max_duration"), HasSubstr("no rate")));
  EXPECT_EQ(result["benches"]["spans"]["status"], "skipped");
  EXPECT_DOUBLE_EQ(result["score"], std::sqrt(11));
  EXPECT_EQ(result["is_complete"], false);
  EXPECT_THAT(read_file(out() / "report.html"),
              AllOf(HasSubstr("&#60;script&#62;alert"), Not(HasSubstr("<script>alert"))));
}

TEST_F(BenchRun, AKilledOrInterruptedRunResumesWithWhatWasLeft) {
  add("first", fmt::format("echo >> ran; {}", kOneRate));
  add("second", fmt::format("touch waits; test -e go || sleep 1000; {}", kOneRate), "weight: 1");
  for (const int signal : {SIGINT, SIGKILL}) {
    for (const char* name : {"a run", "ran", "waits", "go"}) std::filesystem::remove_all(folder_ / name);
    Process process(command({"--ngpu", "1"}), 300);
    ASSERT_TRUE(eventually([&] { return std::filesystem::exists(folder_ / "waits"); }));
    EXPECT_THAT(run_process(machine_.command({"bench", "run", "--resume", out()}), 60).errors, HasSubstr("at work"));
    process.send_signal(signal);
    EXPECT_THAT(process.wait().errors, HasSubstr(signal == SIGINT ? "a run'" : "[1/2] first: 10.00"));
    EXPECT_EQ(machine_.json({"bench", "report", out()})["benches"]["second"]["status"], "truncated");
    put(folder_ / "go", "");
    std::filesystem::remove(folder_ / "suite.yaml");
    EXPECT_DOUBLE_EQ(machine_.json({"bench", "run", "--resume", out()})["score"], 11);
    EXPECT_EQ(read_file(folder_ / "ran"), "\n");
  }
  put(out() / "run.json", replace_all(read_file(out() / "run.json"), "\"format\":1", "\"format\":2"));
  EXPECT_THAT(run_scoria({"bench", "run", "--resume", out()}).errors, HasSubstr("from a newer Scoria"));
}

TEST_F(BenchRun, RunsGatherUnderABase) {
  add("one", kOneRate);
  EXPECT_THAT(refusal({"--base", folder_ / "base"}), HasSubstr("--out or --base"));
  for (int run = 0; run < 2; ++run)
    machine_.json({"bench", "run", "--config", folder_ / "suite.yaml", "--base", folder_ / "base"});
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_ / "base/runs"), {}), 2);
  EXPECT_EQ(machine_.json({"bench", "report", "--base", folder_ / "base"})["benches"]["one"]["n"], 4);
}

TEST_F(BenchRun, TheTimeLimitEndsTheRun) {
  add("slow", "sleep 1000");
  add("waiting", kOneRate, "weight: 1");
  const Json result = run({"--time-limit", "0.5"}, 1);
  EXPECT_EQ(result["benches"]["waiting"]["status"], "truncated");
  EXPECT_EQ(result["is_complete"], false);
}

TEST_F(BenchRun, ARunThatIsCutShortNeverPassesAndResumesWithoutStoringItsEnv) {
  add("first", fmt::format(R"(echo "$WORD"; echo "{{\"note\": \"$WORD\"}}"; {})", kOneRate), "env: {WORD: swordfish}");
  add("second", fmt::format("test -e go || sleep 1000; test $WORD$2 = swordfishmarlin7 && {}", kOneRate),
      "env: {WORD: swordfish}, argv: {--hf-token: marlin7}");
  EXPECT_EQ(run({"--ngpu", "1", "--time-limit", "1"}, 1)["verdict"], "INCOMPLETE");
  EXPECT_THAT(run_scoria({"bench", "report", out()}).output + read_file(out() / "report.html"),
              AllOf(HasSubstr("INCOMPLETE"), Not(HasSubstr("PASS"))));
  put(folder_ / "go", "");
  put(folder_ / "suite.yaml", replace_all(suite_, "swordfish", "another"));
  EXPECT_THAT(run_process(machine_.command({"bench", "run", "--resume", out()}), 60).errors,
              HasSubstr("env has changed"));
  put(folder_ / "suite.yaml", suite_);
  EXPECT_EQ(machine_.json({"bench", "run", "--resume", out()})["verdict"], "PASS");
  for (const auto& file : std::filesystem::directory_iterator(out()))
    EXPECT_THAT(read_file(file), AllOf(Not(HasSubstr("swordfish")), Not(HasSubstr("marlin7")))) << file;
}

TEST_F(BenchRun, ASuitesWeightsLeaveOutWhatOneMachineCannotRun) {
  add("one", kOneRate, "weight: 1");
  add("spans", kOneRate, "weight: 1, num_machines: 2");
  EXPECT_DOUBLE_EQ(run({"--ngpu", "1"})["score"], 11);
  EXPECT_DOUBLE_EQ(machine_.json({"bench", "report", out(), "--config", folder_ / "suite.yaml"})["score"], 11);
}

TEST_F(BenchRun, ARunOfSkipsFailsAndOnlyOverwriteReplacesIt) {
  add("spans", kOneRate, "num_machines: 2");
  run({}, 1);
  put(out() / "notes.txt", "mine");
  suite_.clear();
  add("one", kOneRate);
  EXPECT_THAT(run_process(command(), 60).errors, HasSubstr("--overwrite"));
  EXPECT_FALSE(run({"--overwrite"})["benches"].contains("spans"));
  EXPECT_EQ(run_scoria({"bench", "report", out(), "--html", out() / "notes.txt"}).exit_code, 2);
  EXPECT_EQ(read_file(out() / "notes.txt"), "mine");
}

TEST_F(BenchRun, ArgumentsKeepTheOrderInWhichTheyWereWritten) {
  suite_ =
      "_base: {command: [sh], argv: {train.py: true, --lr: 1, --batch: 2}}\n"
      "a: {inherits: _base, argv: {--zeal: 4, --lr: 3, --also: 5}}\n";
  EXPECT_EQ(run({"--list"})["benches"]["a"]["argv"],
            Json({"train.py", "--lr", "3", "--batch", "2", "--zeal", "4", "--also", "5"}));
}

TEST_F(BenchRun, SelectionGoesByNameGroupAndInheritedTags) {
  suite_ =
      "_base: {tags: [old], definition: matmul, weight: 1, tiny: {argv: {--set: [side=8]}}}\n"
      "a: {inherits: _base, tags: [new]}\nb: {inherits: _base, group: late}\nc: {inherits: a}\n";
  const auto chosen = [&](Arguments more) {
    more.emplace_back("--list");
    const Json benches = run(more)["benches"];
    std::string names;
    for (const auto& [name, bench] : benches.items()) names += name;
    return names;
  };
  EXPECT_EQ(chosen({"--select", "old"}), "acb");
  EXPECT_EQ(chosen({"--select", "new, late", "--exclude", "c"}), "ab");
  EXPECT_EQ(run({"--list", "--size", "tiny"})["benches"]["c"]["argv"], Json({"--set", "side=8"}));
  EXPECT_EQ(run({"--list"})["benches"]["c"]["argv"], Json::array());
  add("only", kOneRate, "weight: 1");
  EXPECT_THAT(findings(run({"--select", "only"})), Contains(HasSubstr("some weighted benches were not selected")));
}

TEST_F(BenchRun, MistakesAreRefusedBeforeAnythingRuns) {
  add("sound", kOneRate);
  EXPECT_THAT(refusal({"--select", "suond"}), HasSubstr("no bench, group or tag 'suond'; did you mean 'sound'?"));
  EXPECT_THAT(refusal({"--exclude", "sound"}), HasSubstr("no enabled bench is chosen"));
  EXPECT_THAT(refusal({"--ngpu", "3"}), HasSubstr("only 2 GPUs"));
  EXPECT_THAT(refusal({"--ngpu", "1000", "--device", "cpu"}), HasSubstr("has no GPU"));
  EXPECT_THAT(refusal({"--device", "cuda"}), HasSubstr("no such GPU"));
  const std::string sound = suite_;
  for (const auto& [entry, message] :
       {std::pair{"x: {definition: resnt}", "suite.yaml:2: there is no workload 'resnt'; did you mean 'resnet'?"},
        {"x: {definition: mine.cpp}", "there is no file"},
        {"x: {command: python train.py}", "no shell reads it"},
        {"x: {weight: 1}", "suite.yaml:2: x needs a definition or a command"},
        {"x: {inherits: sound, wieght: 1}", "did you mean 'weight'?"},
        {"x: {inherits: sound, argv: [--fast]}", "argv must have names and their values"},
        {"x: {inherits: sound, plan: {method: each}}", "per_gpu or njobs"},
        {"x: {inherits: sound, voir: {options: {stop: 0}}}", "voir.options.stop must be a whole number from 1"},
        {"x: {inherits: sound, max_duration: soon}", "max_duration must be a time"},
        {"x: {inherits: sound, rate_pattern: '('}", "no regular expression"},
        {"../x: {inherits: sound}", "cannot name a bench"},
        {"x: {", "not valid YAML"}}) {
    suite_ = sound + entry + "\n";
    EXPECT_THAT(refusal(), HasSubstr(message));
  }
}

TEST_F(BenchRun, RunsOfOtherSizesAreNotCompared) {
  add("one", kOneRate);
  run({"--size", "tiny"});
  std::filesystem::rename(out(), folder_ / "tiny");
  run();
  EXPECT_EQ(run_scoria({"bench", "compare", out(), out(), "--fail-below", "1"}).exit_code, 0);
  EXPECT_THAT(run_scoria({"bench", "compare", out(), folder_ / "tiny"}).errors, HasSubstr("cannot be compared"));
}

TEST_F(BenchRun, AnEmulatedGpuSkipsThePrecisionThatItLacksAndNamesADroppedKernel) {
  suite_ =
      "_matmul: {definition: matmul, voir: {options: {stop: 2}}, argv: {--native: true, --set: [side=64]}}\n"
      "bf16: {inherits: _matmul, argv: {--precision: bf16}}\n"
      "tf32: {inherits: _matmul, argv: {--precision: tf32}}\n";
  Environment environment = emulating("gfx90a gfx90a", "masks hipblaslt-wrong");
  environment["SCORIA_GPU_STRICT"] = "";
  environment["SCORIA_HOME"] = folder_ / "home";
  const Json result = run({"--ngpu", "1", "--size", "tiny"}, 0, environment);
  EXPECT_EQ(result["benches"]["bf16"]["units"], "TFLOP/s");
  EXPECT_GT(result["benches"]["bf16"]["share_of_peak"], 0);
  EXPECT_THAT(findings(result), AllOf(Contains(HasSubstr("gfx90a has no instructions for products in tf32")),
                                      Contains(AllOf(HasSubstr("bf16: "), HasSubstr("hipBLASLt")))));
}

}  // namespace
}  // namespace scoria
