// Jobs files and CTest folders.
#include "base/environment.h"
#include "support/text.h"
#include "tools/jobs/fixture.h"
#include "tools/jobs/job.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST_F(Jobs, ABadFileIsRefusedBeforeAnythingStarts) {
  use_gpus({{}, {}});
  const std::string first = "[[job]]\nname = 'a'\ncommand = 'touch ran'\n",
                    second = first + "[[job]]\nname = 'b'\ncommand = 'true'\n";
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "there is no [[job]]"},
           {first + "gpus = \n", "jobs.toml:4: "},
           {"[job]\nname = 'a'", "double brackets"},
           {first + "timeuot = 5", "jobs.toml:4: unknown key 'timeuot'; did you mean 'timeout'?"},
           {first + "timeout = 'soon'", "timeout must be a positive"},
           {first + "timeout = nan", "timeout must be a positive"},
           {first + "retries = -1", "retries must be a whole number"},
           {first + "gpus = 1.5", "gpus must be a whole number"},
           {first + "serial = 'yes'", "serial must be true or false"},
           {first + "skip = ['radeon']", "'radeon' is not amd"},
           {first + "env = { HIP_VISIBLE_DEVICES = '0' }", "set by the job's lease"},
           {first + "env = { A = \"\\u0000\" }", "NUL"},
           {first + "matrix = { n = [] }", "matrix.n must be a list"},
           {first + "[[job]]\nname = 'b'", "jobs.toml:4: this job has no command"},
           {replace_all(std::string(100000, 'a'), "a", "a.") + "b = 1", "dots in one key"},
           {first + first, "the job on line 1 is also named 'a'"},
           {second + "needs = ['aa']", "job 'b' needs 'aa', which is no job; did you mean 'a'?"},
           {second + "needs = 'c'\n[[job]]\nname = 'c'\ncommand = 'true'\nneeds = ['a', 'b']", "cycle: b -> c -> b"},
           {second + "gpus = 3", "jobs.toml:4: job 'b' asks for 3 GPUs, but this machine has only 2"}}) {
    put(folder_ / "jobs.toml", text);
    const ProcessResult result = run_process(jobs({"run", "jobs.toml", "--out", "out"}), 60);
    EXPECT_EQ(result.exit_code, 2) << text;
    EXPECT_THAT(result.errors, HasSubstr(cause));
  }
  EXPECT_FALSE(exists(folder_ / "ran") || exists(folder_ / "out"));
}

TEST_F(Jobs, AFileFromWindowsReadsLikeACleanOne) {
  std::string wide = "\xff\xfe";
  for (const char letter : std::string("[[job]]\r\nname = 'a'\r\ncommand = '''\r\necho one\r\necho two\r\n'''\r\n"))
    wide += {letter, '\0'};
  EXPECT_EQ(log_of(run(wide, 0)["a"]), "one\ntwo\n");
}

TEST_F(Jobs, AMatrixMakesJobsAndItsValuesStayText) {
  const std::string value = "a b'\"; $(touch ran) *";
  auto results = run(R"toml(
    [defaults]
    env = { A = "default", B = "default" }
    [[job]]
    name = "echo-{n}"
    matrix = { text = ['''a b'"; $(touch ran) *'''], n = [1, 2] }
    env = { B = "b{n}" }
    command = '''n=shell; printf '%s|' {text} "<{text}>" '<{text}>' "$(printf %s {text})" {n} ${n} {other} $A $B'''
    [[job]]
    name = "last"
    needs = "echo-{n}"
    command = ["sh", "-c", "ls out/logs | grep -c ^echo"]
  )toml",
                     0);
  EXPECT_EQ(log_of(results.at(fmt::format("echo-2 ({})", value))),
            fmt::format("{0}|<{0}>|<{0}>|{0}|2|shell|{{other}}|default|b2|", value));
  EXPECT_EQ(log_of(results["last"]), "2\n");
  EXPECT_FALSE(exists(folder_ / "ran"));
}

TEST_F(Jobs, AMatrixValueArrivesAsItIsOrIsRefused) {
  const std::string start = "[[job]]\nname = 'a'\nmatrix.k = ['not  $slow']\ncommand = '''\n";
  const std::string script =
      "# Don't skip {k}\nprintf '%s\\n' {k} $((1 << 2))\ncat <<'A' <<-B\nisn't {k}\nA\n\t\"{k}\n\tB\n"
      "cat <<'C'\nisn't {k} $HOME\nC\necho '{k}' \"$(echo \"{k}\")\"\n'''";
  EXPECT_EQ(log_of(run(start + script, 0).begin()->second),
            "not  $slow\n4\n\"not  $slow\nisn't not  $slow $HOME\nnot  $slow not  $slow\n");
  for (const char* unsure :
       {"echo \"`echo {k}`\"", "echo \\{k}", "echo \"$(case a in a) echo {k};; esac)\"", "cat <<E\n$(echo {k})\nE"}) {
    put(folder_ / "jobs.toml", start + unsure + "\n'''");
    const ProcessResult result = run_process(jobs({"run", "jobs.toml"}), 60);
    EXPECT_EQ(result.exit_code, 2) << unsure;
    EXPECT_THAT(result.errors, AllOf(HasSubstr("jobs.toml:4: "), HasSubstr("write \"$MATRIX_K\"")));
  }
  auto numbers = run(
      "defaults.env.V = '{v}'\njob = [{ name = 'é{v}', matrix.v = [3.10, 1.0, 1e-4], command = 'echo {v} $V' }]", 0);
  for (const std::string number : {"3.10", "1.0", "1e-4"})
    EXPECT_EQ(log_of(numbers.at("é" + number)), fmt::format("{0} {0}\n", number));
}

TEST_F(Jobs, NeedsBetweenMatricesTakeLinksInProportionToTheJobs) {
  const auto two_matrices = [](int size) {
    std::string values;
    for (int value = 0; value < size; ++value) values += fmt::format("{},", value);
    return fmt::format(
        "job = [{{ name = 'b', needs = 'a', matrix.i = [{0}], command = 'test $(wc -l <ran) = {1}' }},\n"
        "{{ name = 'a', matrix.i = [{0}], command = 'echo >>ran' }}]",
        values, size);
  };
  EXPECT_EQ(run(two_matrices(3), 0).size(), 6);
  EXPECT_EQ(result_of(jobs({"shard", "jobs.toml", "--num-shards", "1"}), 0)["shards"][0]["jobs"].size(), 6);
  put(folder_ / "jobs.toml", two_matrices(1000));
  size_t links = 0;
  for (const jobs::Job& job : jobs::read_jobs(folder_ / "jobs.toml").jobs) links += job.after.size();
  EXPECT_EQ(links, 2000);
}

TEST_F(Jobs, NoReportHasAVariablesValueAndNoLogACredential) {
  environment_["CI_JOB_TOKEN"] = "inherited-1234";
  const Json job = run(R"(job = [{ name = 'a', env = { DB_PASSWORD = 'swordfish', PLAIN = 'ordinary' }, command = """
    echo error: $CI_JOB_TOKEN $DB_PASSWORD $PLAIN https://me:letmein@mirror.invalid/x; false""" }])",
                       1)["a"];
  EXPECT_EQ(log_of(job), "error: ************** ********* ordinary https://me:*******@mirror.invalid/x\n");
  for (const char* file : {"out/results.json", "out/junit.xml", "out/summary.md", "out/timeline.html",
                           "out/journal.jsonl", "home/history.sqlite"}) {
    const std::string text = read_file(folder_ / file);
    EXPECT_THAT(text, HasSubstr("mirror.invalid")) << file;
    for (const char* secret : {"inherited-1234", "swordfish", "ordinary", "letmein"})
      EXPECT_EQ(text.find(secret), std::string::npos) << file << secret;
  }
}

TEST_F(Jobs, OneListServesEveryVendor) {
  const std::string text = R"(job = [
    { name = "any", command = "true" },
    { name = "amd", command = "true", only = "amd" },
    { name = "not-cdna", command = "true", skip = ["gfx9*", "sm_80"] },
    { name = "wide", command = "true", gpus = 64, only = ["nvidia"], skip_reason = "needs NVLink" },
    { name = "after", command = "true", needs = "amd" }])";
  const auto passed = [&] {
    std::string names;
    for (const auto& [name, job] : run(text, 0)) names += job["status"] == "passed" ? name + " " : "";
    return names;
  };
  EXPECT_EQ(passed(), "any not-cdna ");
  use_gpus({{}});
  EXPECT_EQ(passed(), "after amd any ");
  use_gpus({{}, {.version = 110000, .device_id = 0x744c}});
  EXPECT_EQ(passed(), "after amd any not-cdna ");
  EXPECT_THAT(run(text, 0)["not-cdna"]["tries"][0]["slots"], ElementsAre(SyntheticMachine::key(1)));
  EXPECT_EQ(run(text, 0)["wide"]["reason"], "needs NVLink");
}

TEST_F(Jobs, CTestsPropertiesKeepTheirMeaning) {
  put(folder_ / "build/CMakeCache.txt",
      fmt::format("CMAKE_CTEST_COMMAND:INTERNAL={}\n", (compiler_path().parent_path() / "ctest").string()));
  put(folder_ / "build/CTestTestfile.cmake", R"(
    add_test(clean sh -c "rm made")
    add_test(use sh -c "test -e made && test $ROCR_VISIBLE_DEVICES = 0,1 && test $WORD = yes &&
      test $CTEST_RESOURCE_GROUP_COUNT = 2 && test $CTEST_RESOURCE_GROUP_0_GPUS != $CTEST_RESOURCE_GROUP_1_GPUS")
    add_test(make sh -c "test ! -e made && touch made")
    add_test([=[will (fail)]=] false)
    add_test(skips sh -c "exit 77")
    add_test(off false)
    add_test(fails sh -c "echo the cause && false")
    set_tests_properties(make PROPERTIES FIXTURES_SETUP file)
    set_tests_properties(clean PROPERTIES FIXTURES_CLEANUP file)
    set_tests_properties(use PROPERTIES FIXTURES_REQUIRED file ENVIRONMENT WORD=yes RESOURCE_GROUPS "2,gpus:1")
    set_tests_properties([=[will (fail)]=] PROPERTIES WILL_FAIL TRUE)
    set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
    set_tests_properties(off PROPERTIES DISABLED TRUE)
  )");
  use_gpus({{}, {}});
  auto results = by_name(result_of(jobs({"run", "build", "--out", "out"}), 1));
  for (const char* name : {"make", "use", "clean", "will (fail)"})
    EXPECT_EQ(verdict(results[name]), "passed - 1") << name;
  EXPECT_EQ(verdict(results["skips"]), "skipped - 1");
  EXPECT_EQ(verdict(results["off"]), "skipped - 0");
  EXPECT_EQ(verdict(results["fails"]), "failed new 1");
  EXPECT_THAT(log_of(results["fails"]), HasSubstr("the cause"));
  EXPECT_EQ(verdict(by_name(result_of(jobs({"run", "build", "--out", "again", "--baseline", "out"}), 0))["fails"]),
            "failed broken-trunk 1");
}

TEST_F(Jobs, NamesAndOutputStayTextInEveryReport) {
  const auto results = run(R"(
    [[job]]
    name = "../<script>\"&|\n]]>"
    command = ["sh", "-c", '''printf '</failure><img src=x>\n```\n\033[31m\001\377 error\n'; false''']
  )",
                           1);
  const std::string log = results.begin()->second["tries"][0]["log"];
  EXPECT_TRUE(exists(folder_ / "out" / log));
  EXPECT_EQ(Path(log).parent_path(), "logs");
  for (const char* file : {"junit.xml", "timeline.html"}) {
    const std::string text = read_file(folder_ / "out" / file);
    EXPECT_THAT(text, HasSubstr("../&#60;script&#62;&#34;&#38;|"));
    for (const char* raw : {"<script", "<img", "]]>", "\033", "\001", "\377"})
      EXPECT_THAT(text, testing::Not(HasSubstr(raw))) << file;
  }
  EXPECT_THAT(read_file(folder_ / "out/junit.xml"), HasSubstr(R"(tests="1" failures="1" errors="0")"));
  EXPECT_THAT(read_file(folder_ / "out/summary.md"),
              AllOf(HasSubstr("| ../&#60;script&#62;\"&#38;\\| \\]\\]&#62; | failed | new |"),
                    HasSubstr("````text\n</failure><img src=x>\n```\n")));
}

TEST_F(Jobs, AUsersFilesAreNotReplaced) {
  put(folder_ / "out/logs/mine", "kept");
  put(folder_ / "jobs.toml", "job = [{ name = 'a', command = 'true' }]");
  EXPECT_EQ(run_process(jobs({"run", "jobs.toml", "--out", "out"}), 60).exit_code, 2);
  EXPECT_EQ(read_file(folder_ / "out/logs/mine"), "kept");
}

TEST_F(Jobs, AnEarlierRunIsKeptAsideUnlessItMayBeOverwritten) {
  run("job = [{ name = 'old', command = 'echo first' }]", 0);
  put(folder_ / "out/logs/notes.txt", "mine");
  const std::string text = "job = [{ name = 'new', command = 'true' }]",
                    results = read_file(folder_ / "out/results.json");
  run(text, 0);
  EXPECT_EQ(read_file(folder_ / "out/.earlier/1/results.json"), results);
  EXPECT_EQ(read_file(folder_ / "out/.earlier/1/logs/old.1.log"), "first\n");
  run(text, 0, {"--overwrite"});
  EXPECT_FALSE(exists(folder_ / "out/.earlier/2"));
  EXPECT_EQ(read_file(folder_ / "out/logs/notes.txt"), "mine");

  const auto save_times = [&](const char* file) {
    return run_process(jobs({"shard", "jobs.toml", "--num-shards", "2", "--save-times", file}), 60).exit_code;
  };
  for (int repeat = 0; repeat < 2; ++repeat) EXPECT_EQ(save_times("times.json"), 0);
  for (const char* file : {"jobs.toml", "out/logs/notes.txt"}) EXPECT_EQ(save_times(file), 2);
}

TEST_F(Jobs, BadTimesAreRefused) {
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"a": -1})", "the time of 'a' is not"},
           {"[1]", "expected {"},
           {R"({"a\\": 1,})", "not JSON"},
           {R"({"jobs": )" + std::string(100000, '[') + std::string(100000, ']') + "}", "nested too deeply"}}) {
    put(folder_ / "times.json", text);
    const ProcessResult result = run_process(jobs({"shard", "times.json", "--num-shards", "2"}), 60);
    EXPECT_EQ(result.exit_code, 2);
    EXPECT_THAT(result.errors, HasSubstr(cause));
  }
}

TEST_F(Jobs, ClosedStreamsSpoilNoFile) {
  put(folder_ / "jobs.toml", "job = [{ name = 'a', command = 'echo one; echo two >&2' }]");
  Command command = jobs({"run", "jobs.toml", "--out", "out"});
  command.arguments.insert(command.arguments.begin(), {"sh", "-c", R"("$@" <&- >&- 2>&-)", "sh"});
  run_process(command, 60);
  EXPECT_EQ(read_file(folder_ / "out/logs/a.1.log"), "one\ntwo\n");
  EXPECT_EQ(read_file(folder_ / "out/.lock"), "");
}

TEST(JobList, ALongChainIsNoCycle) {
  jobs::JobList list{"chain", std::vector<jobs::Job>(200000)};
  for (int job = 0; job + 1 < std::ssize(list.jobs); ++job) list.jobs[job].after = {job + 1};
  EXPECT_NO_THROW(list.check_order());
  list.jobs.back().after = {0};
  EXPECT_LT(error_of([&] { list.check_order(); }).find("dependency cycle"), 100);
}

}  // namespace
}  // namespace scoria
