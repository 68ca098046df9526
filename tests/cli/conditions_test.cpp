// Every command meets a full disk, a closed pipe, Ctrl-C and kill -9, and must work afterwards on what is left.
#include <sched.h>
#include <sys/mount.h>

#include <csignal>

#include "base/environment.h"
#include "cli/command_line.h"
#include "support/stored.h"

namespace scoria {
namespace {

struct Use {
  std::string command;
  std::string rest;  // {n} is new in each attempt, for what refuses to run twice in one place.
  bool is_quick = false;

  friend std::ostream& operator<<(std::ostream& stream, const Use& use) { return stream << use.command; }
};

std::vector<Use> uses() {
  return {{"prepare", "text.txt --vocab-size 272 --document-bytes 64 --out corpus", true},
          {"tokenize", "text.txt --data corpus"},
          {"train", "--resume --out run --data corpus --steps {n}000", true},
          {"finetune", "published --data text.txt --lora --seq-len 32 --steps {n}0"},
          {"plan", "small_recipe.cpp --emit emitted"},
          {"eval", "run --data corpus"},
          {"sample", "run --tokens 5 --save-logits logits"},
          {"export", "run"},
          {"research init", "new{n} --recipe small_recipe.cpp --rule single{sizes}"},
          {"research try", "workspace -m Edit --data corpus"},
          {"research wait", "workspace"},
          {"research loop", "workspace --rounds 1 --data corpus"},
          {"research stop", "workspace"},
          {"research status", "workspace"},
          {"research report", "workspace"},
          {"rec train", "--resume{model} runner.epochs={n}0"},
          {"rec infer", "{model}"},
          {"rec convert", "table.csv --label bought --out new{n}", true},
          {"rec predict",
           "table table.csv --out scores.csv -o runner.model=rec_model.cpp runner.infer_load_path=rec "
           "hyper_parameters.sparse_feature_dim=2 hyper_parameters.fc_sizes=4"},
          {"rec plan", "{model}"},
          {"doctor", "--prometheus metrics --min-disk 0"},
          {"bench run", "--config suite.yaml --ngpu 1 --out new{n}"},
          {"bench report", "bench --html page.html", true},
          {"bench compare", "bench bench"},
          {"bench workload", "workload.cpp --observations 50"},
          {"jobs run", "jobs.toml --baseline jobs --out results", true},
          {"jobs shard", "jobs.toml --num-shards 2 --times jobs --save-times times"},
          {"jobs exec", "-- true"},
          {"jobs slots", ""},
          {"validate", "new{n} --test_suite flavors.toml --config_path job.toml --ngpu 2 --size full"},
          {"example", "gpt.cpp"},
          {"completion", "bash"}};
}

// From now on, what this process mounts is seen only by it and its children.
bool has_own_mounts() {
  static const bool result =
      ::unshare(CLONE_NEWNS) == 0 && ::mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
  return result;
}

class Hostile : public Stored, public testing::WithParamInterface<Use> {
 protected:
  void SetUp() override {
    if (!GetParam().is_quick && (!is_full_run() || kIsSanitized)) GTEST_SKIP() << "for the release build of a full run";
    has_own_disk_ = has_own_mounts() && ::mount("none", folder_.path().c_str(), "tmpfs", 0, "size=16m") == 0;
    Stored::SetUp();
    std::filesystem::copy(source_directory() / "tests/interop/torchtitan/llama/model", folder_ / "published");
  }

  void TearDown() override {
    if (has_own_disk_) ::umount2(folder_.path().c_str(), MNT_DETACH);
  }

  Command attempt() {
    const std::string number = std::to_string(++attempts_);
    std::string words = replace_all(GetParam().command + " " + GetParam().rest, "{n}", number);
    words = replace_all(replace_all(replace_all(words, "{sizes}", kSizes), "{model}", kRecModel), "  ", " ");
    if (GetParam().command == "research try")
      append_to_file(folder_ / "workspace/train.cpp", "const Hyper<int> n" + number + "{\"n" + number + "\", 1};\n");
    return scoria(std::string(trimmed(words)));
  }

  // Gives its seconds.
  double expect_to_work(const std::string& when) {
    Process process(attempt(), 300);
    const ProcessResult result = process.wait();
    EXPECT_TRUE(result.succeeded()) << when << ", it " << result.ending() << ": " << result.errors;
    return process.seconds();
  }

  void fill_disk(int free_kilobytes) {
    const Command command = attempt();
    const auto free = static_cast<int64_t>(std::filesystem::space(folder_.path()).available);
    write_file(folder_ / "ballast", std::string(free - free_kilobytes * 1024, 'x'), false);
    const ProcessResult result = run_process(command, 300);
    std::filesystem::remove(folder_ / "ballast");
    EXPECT_THAT(result.exit_code, testing::AnyOf(0, 1)) << result.ending() << ": " << result.errors;
    if (!result.succeeded())
      EXPECT_THAT(result.errors + result.output,
                  testing::ContainsRegex("No space left on device|Out of diskspace|disk .* is full"));
  }

  void close_pipe() {
    Command command = attempt();
    command.arguments.insert(command.arguments.begin(),
                             {"bash", "-c", R"(exec 3> >(:); wait $!; exec "$@" >&3 2>&3)", "bash"});
    EXPECT_THAT(run_process(command, 300).exit_code, testing::AnyOf(0, 1));
  }

  void send(int signal, double after_seconds) {
    Process process(attempt(), 60);
    while (process.seconds() < after_seconds) Process::await_any({}, after_seconds - process.seconds());
    process.send_signal(signal);
    const ProcessResult result = process.wait();
    EXPECT_FALSE(result.timed_out);
    EXPECT_TRUE(result.signal == signal || result.exit_code == 0 || result.exit_code == 1 ||
                result.exit_code == 128 + signal)
        << result.ending() << ": " << result.errors;
  }

  bool has_own_disk_ = false;

 private:
  int attempts_ = 0;
};

TEST_P(Hostile, ConditionsLoseNothing) {
  expect_to_work("at first");
  for (const int kilobytes : {0, 12}) {
    if (has_own_disk_) fill_disk(kilobytes);
  }
  const double seconds = expect_to_work("after a full disk");
  close_pipe();
  send(SIGINT, 0.6 * seconds);
  expect_to_work("after a closed pipe and Ctrl-C");
  for (const double share : {0.5, 0.85}) send(SIGKILL, share * seconds);
  expect_to_work("after kill -9");
  if (!has_own_disk_ && !HasFailure()) GTEST_SKIP() << "the rest passed, but a disk to fill takes the right to mount";
}

INSTANTIATE_TEST_SUITE_P(Every, Hostile, testing::ValuesIn(uses()),
                         [](const auto& use) { return replace_all(use.param.command, " ", "_"); });

TEST(HostileUses, CoverEveryCommand) {
  std::vector<std::string> covered;
  std::ranges::transform(uses(), std::back_inserter(covered), &Use::command);
  EXPECT_THAT(covered, testing::UnorderedElementsAreArray(public_commands()));
}

TEST_F(Stored, AnInterruptedValidationNeverPasses) {
  write_file(folder_ / "long.toml",
             "[[flavor]]\nname = 'long'\nngpu = 1\nruns = ['--training.steps 1000000 --checkpoint.no_enable']\n",
             false);
  Process process(scoria("validate cut --test_suite long.toml --config_path job.toml --ngpu 2 --size full"), 300);
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(folder_ / "cut/long"); }));
  process.send_signal(SIGINT);
  EXPECT_EQ(process.wait().exit_code, 1);
  EXPECT_THAT(read_file(folder_ / "cut/junit.xml"), testing::HasSubstr("<error"));
  EXPECT_THAT(run_process(scoria("validate merged --merge cut validation"), 60).errors,
              testing::HasSubstr("error: interrupted before 1 flavor"));
}

TEST_F(Stored, SuitesThatCouldNotRunAreRefused) {
  write_file(folder_ / "tiny.yaml", "one: {tiny: {weight: 1}}", false);
  EXPECT_THAT(refusal("bench run --size full --list --config tiny.yaml"), testing::HasSubstr("keys only under tiny"));
  write_file(folder_ / "rec.toml", "[[flavor]]\nname = 'a'\nrec = 'runner.model=dnn'\nestimates_memory = true\n",
             false);
  EXPECT_THAT(refusal("validate new --test_suite rec.toml"), testing::HasSubstr("not with rec"));
}

TEST_F(Stored, AHomeThatCannotBeWrittenGivesWayToAPrivateTemporaryFolder) {
  const auto in_home = [&](const char* temporary) {
    return run_process(with(scoria("prepare text.txt --vocab-size 272"), {{"SCORIA_HOME", ""},
                                                                          {"XDG_CACHE_HOME", ""},
                                                                          {"HOME", folder_ / "text.txt"},
                                                                          {"TMPDIR", folder_ / temporary}}),
                       60);
  };
  make_directories(folder_ / "spare");
  const Path spare = folder_ / "spare" / fmt::format("scoria-{}", ::geteuid());
  const ProcessResult result = in_home("spare");
  EXPECT_TRUE(result.succeeded()) << result.errors;
  EXPECT_THAT(result.errors, testing::HasSubstr("corpora and kernels go to " + spare.string()));
  EXPECT_TRUE(std::filesystem::exists(spare / "corpus/corpus.bin"));
  EXPECT_EQ(std::filesystem::status(spare).permissions(), std::filesystem::perms::owner_all);
}

}  // namespace
}  // namespace scoria
