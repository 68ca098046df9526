#include <regex>

#include "base/environment.h"
#include "cli/command_line.h"
#include "support/emulation.h"
#include "support/machines.h"

namespace scoria {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

// Checks that lines such as "scoria train --out run" name a real command, and only its flags.
class CommandChecker {
 public:
  void check(const std::string& line) {
    // A job's overrides have dots, and the flags after "--" or a pipe are another program's.
    static const std::regex kFlag(R"( (--?[a-z][\w-]*)(?=[ =]|$))"), kRest(R"( (--|#|\||&&|>) .*|'[^']*'|"[^"]*")");
    const std::string own = std::regex_replace(line, kRest, "") + " ";
    if (own.starts_with("scoria --")) return;
    const auto command = std::ranges::find_if(
        commands_, [&](const std::string& name) { return own.starts_with("scoria " + name + " "); });
    ASSERT_NE(command, commands_.end()) << line;
    if (!flags_.contains(*command)) flags_[*command] = offered(split(*command + " -", ' '));
    for (std::sregex_iterator flag(own.begin(), own.end(), kFlag), end; flag != end; ++flag)
      EXPECT_THAT(flags_[*command], Contains((*flag)[1].str())) << line;
  }

  const std::vector<std::string>& commands() const { return commands_; }

 private:
  std::vector<std::string> commands_ = public_commands();
  std::map<std::string, std::vector<std::string>> flags_;
};

std::vector<Path> pages() {
  std::vector<Path> all{source_directory() / "README.md", source_directory() / "CONTRIBUTING.md"};
  for (const auto& entry : std::filesystem::directory_iterator(source_directory() / "docs")) {
    if (entry.path().extension() == ".md") all.push_back(entry);
  }
  return all;
}

TEST(Help, EveryCommandHasAnExampleThatUsesItsFlags) {
  CommandChecker checker;
  EXPECT_GE(checker.commands().size(), 30);
  for (const std::string& command : checker.commands()) {
    const std::string help = run_scoria(split(command + " --help", ' ')).output;
    EXPECT_THAT(help, HasSubstr("\nExample: scoria " + command + " "));
    for (const std::string& line : split(help, '\n')) {
      if (line.starts_with("Example: ")) checker.check(line.substr(9));
    }
  }
  EXPECT_THAT(run_scoria({"jobs", "--help"}).output, HasSubstr("Example: scoria jobs shard"));
}

TEST(Manual, NamesOnlyCommandsAndFlagsThatExist) {
  CommandChecker checker;
  int count = 0;
  for (const Path& page : pages()) {
    bool is_code = false;
    for (const std::string& line : split(read_file(page), '\n')) {
      if (line.starts_with("```")) is_code = line == "```sh";
      if (!is_code || !line.starts_with("scoria ")) continue;
      checker.check(line);
      ++count;
    }
  }
  EXPECT_GT(count, 50);
}

// As GitHub makes it of a heading.
std::string anchor_of(std::string heading) {
  std::erase_if(heading, [](unsigned char letter) {
    return std::isalnum(letter) == 0 && letter != ' ' && letter != '-' && letter != '_';
  });
  return replace_all(lower_case(std::string(trimmed(heading))), " ", "-");
}

TEST(Manual, HasNoBrokenLinks) {
  const std::regex link(R"(\]\(([^):# ]*)(?:#([^)]*))?\))");
  for (const Path& page : pages()) {
    const std::string text = read_file(page);
    for (std::sregex_iterator match(text.begin(), text.end(), link), end; match != end; ++match) {
      const Path target = (*match)[1].length() == 0 ? page : page.parent_path() / (*match)[1].str();
      ASSERT_TRUE(std::filesystem::exists(target)) << page << ": " << match->str();
      if (!(*match)[2].matched) continue;
      std::vector<std::string> anchors;
      for (const std::string& line : split(read_file(target), '\n')) {
        if (line.starts_with('#')) anchors.push_back(anchor_of(line));
      }
      EXPECT_THAT(anchors, Contains((*match)[2].str())) << page;
    }
  }
}

TEST(Manual, TheApiReferenceHasEveryFunction) {
  const std::string page = read_file(source_directory() / "docs/recipe-api.md");
  const std::regex declaration(R"(\n(?:inline |  )?Tensor (?!operator|get\()(\w+)\()");
  int count = 0;
  for (const char* header : {"tensor.h", "state.h", "nn.h", "functions.h", "optim.h", "convolution.h", "sequences.h",
                             "segments.h", "vision.h", "experts.h"}) {
    const std::string text = read_file(source_directory() / "include/scoria" / header);
    for (std::sregex_iterator match(text.begin(), text.end(), declaration), end; match != end; ++match, ++count) {
      const std::string name = (*match)[1];
      EXPECT_TRUE(std::regex_search(page, std::regex("[`.]" + name + "[`(]"))) << header << ": " << name;
    }
  }
  EXPECT_GT(count, 90);
}

TEST(Completion, OffersCommandsFlagsAndChoices) {
  EXPECT_THAT(offered({"re"}), ElementsAre("research", "rec"));
  EXPECT_THAT(offered({"rec", "c"}), ElementsAre("convert"));
  EXPECT_THAT(offered({"train", "my.cpp", "--time"}), ElementsAre("--time-budget"));
  EXPECT_THAT(offered({"train", "--precision", ""}), ElementsAre("auto", "fp32", "bf16", "fp16", "int16"));
  EXPECT_THAT(offered({"train", "--out", ""}), IsEmpty());
}

TEST(Completion, WorksInBash) {
  const Command bash{
      {"bash", "-c",
       R"sh(source <("$0" completion bash); COMP_WORDS=("$0" bench run --sel) COMP_CWORD=3; _scoria; echo "${COMPREPLY[*]}")sh",
       scoria_command({}).arguments[0]}};
  EXPECT_EQ(run_process(bash, 60).output, "--select\n");
}

TEST(Version, NamesTheLibrariesThatAreFound) {
  const TemporaryDirectory folder;
  put(folder / "libamdhip64.so.7.1.2", "not a library, and so never loaded");
  std::filesystem::create_symlink("libamdhip64.so.7.1.2", folder / "libamdhip64.so.7");
  const std::string text =
      run_process(with(scoria_command({"--version"}), {{"SCORIA_GPU_LIBRARIES", folder.path()}}), 60).output;
  EXPECT_THAT(text, StartsWith("scoria " + release_version() + "\n"));
  EXPECT_THAT(text, testing::ContainsRegex("\nHIP +/.*/libamdhip64.so.7.1.2\n"));
  EXPECT_THAT(text, testing::ContainsRegex("\nRCCL +not found\n"));
  EXPECT_THAT(text, testing::ContainsRegex("\ncompiler +/.*clang"));
}

TEST(Example, PrintsAStockFile) {
  EXPECT_EQ(run_scoria({"example", "gpt.cpp"}).output, read_file(source_directory() / "recipes/gpt.cpp"));
  EXPECT_EQ(run_scoria({"example", "bench/gpt.cpp"}).output, read_file(source_directory() / "recipes/bench/gpt.cpp"));
  EXPECT_THAT(run_scoria({"example"}).output, HasSubstr("suites/debug.job.toml\n"));
  EXPECT_THAT(run_scoria({"example", "lama.cpp"}).errors, HasSubstr("did you mean llama.cpp?"));
}

}  // namespace
}  // namespace scoria
