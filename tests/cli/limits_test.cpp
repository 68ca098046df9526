// Past a limit of docs/limits.md, a file is refused by name, within a gigabyte of memory.
#include "base/limits.h"

#include "support/stored.h"

namespace scoria {
namespace {

using testing::HasSubstr;

class Limits : public Stored {
 protected:
  std::string refusal_of(const std::string& name, const std::string& text, const std::string& words) const {
    write_file(folder_ / name, text, false);
    Command command = scoria(words);
    // A sanitizer reserves terabytes of addresses.
    if (!kIsSanitized)
      command.arguments.insert(command.arguments.begin(), {"bash", "-c", "ulimit -d 1048576 && exec \"$@\"", "bash"});
    const ProcessResult result = run_process(command, 60);
    EXPECT_EQ(result.exit_code, 2) << words << " " << result.ending() << ": " << result.errors.substr(0, 300);
    EXPECT_THAT(result.errors, HasSubstr(name));
    return result.errors;
  }

  // 8 GB of the letter a, in 8 MB.
  std::string endless_line() const {
    write_file(folder_ / "part", std::string(8 << 20, 'a'), false);
    return repeated(run_process({{"gzip", "-c", folder_ / "part"}}, 60).output, 1000);
  }

  static std::string repeated(const std::string& text, int count) {
    std::string all;
    while (count-- > 0) all += text;
    return all;
  }
};

TEST_F(Limits, AnEndlessFileIsNotReadToItsEnd) {
  const std::string line = endless_line();
  for (const auto& [name, words, limit] : std::vector<std::array<std::string, 3>>{
           {"huge.toml", "train huge.toml", "larger than 32 MB"},
           {"huge.cpp", "plan huge.cpp", "larger than 32 MB"},
           {"huge.yaml", "rec train -m huge.yaml", "larger than 1 MB"},
           {"huge.json", "tokenize text.txt --tokenizer huge.json", "larger than 128 MB"},
           {"huge.jsonl", "prepare huge.jsonl --out new", "longer than 256 MB"},
           {"huge.csv", "rec convert huge.csv --label y --out new", "longer than 16 MB"},
           {"huge.data", "bench report huge.data", "longer than 16 MB"}}) {
    if (kIsSanitized && name.starts_with("huge.json")) continue;
    EXPECT_THAT(refusal_of(name, line, words), HasSubstr(limit));
  }
}

TEST_F(Limits, DeepNestingIsRefused) {
  const std::string deep = std::string(200000, '[') + std::string(200000, ']'),
                    object = R"({"format": 1, "a": )" + deep + "}";
  EXPECT_THAT(refusal_of("deep.json", object, "jobs shard jobs.toml --num-shards 2 --times deep.json"),
              HasSubstr("nested too deeply"));
  EXPECT_THAT(refusal_of("deep.json", object, "tokenize text.txt --tokenizer deep.json"),
              HasSubstr("nested too deeply"));
  EXPECT_THAT(refusal_of("deep.jsonl", object, "prepare deep.jsonl --out new"), HasSubstr("at most 64 deep"));
  refusal_of("config.json", object, "plan job.toml --model.flavor config.json");
  refusal_of("validation/results.json", object, "validate new --merge validation");
  refusal_of("workspace/.research/history.json", object, "research status workspace");
  refusal_of("deep.toml", "a = " + deep, "jobs run deep.toml");
  EXPECT_THAT(refusal_of("deep.yaml", "a: " + deep, "bench run --config deep.yaml"), HasSubstr("nested too deeply"));

  append_to_file(folder_ / "bench/one.D0.data", R"({"event": "data", "data": )" + deep + "}\n");
  const ProcessResult report = run_process(scoria("bench report bench"), 60);
  EXPECT_TRUE(report.succeeded());
  EXPECT_THAT(report.errors, HasSubstr("passed over 1 line"));
}

TEST_F(Limits, TomlThatItsLibraryDoesNotExpectIsRefusedWithItsLine) {
  for (const char* text : {"\n\xc3\xa9t\xc3\xa9 = 1", "\n[=]", "\n[[ ]]"})
    EXPECT_THAT(refusal_of("odd.toml", text, "jobs run odd.toml"), HasSubstr("odd.toml:2: "));
}

TEST_F(Limits, AZstdWindowPastTwoGigabytesOrTheMemoryIsRefused) {
  // By RFC 8878: the magic number, no flags, the window, and a last block of two raw bytes.
  const auto frame = [](int window_log) {
    return std::string("\x28\xb5\x2f\xfd\0", 5) + static_cast<char>((window_log - 10) << 3) +
           std::string("\x11\0\0ab", 5);
  };
  EXPECT_THAT(refusal_of("longer.txt.zst", frame(32), "prepare longer.txt.zst --out new"),
              HasSubstr("too much memory"));
  if (kIsSanitized) return;  // They run with no cap.
  EXPECT_THAT(refusal_of("long.txt.zst", frame(31), "prepare long.txt.zst --out new"),
              HasSubstr("no memory for the zstd window"));
}

TEST_F(Limits, ASmallFileCannotStandForAHugeOne) {
  std::string aliases = "a: &a [" + repeated("x,", 20000) + "]\n";
  for (int key = 0; key < 9000; ++key) aliases += fmt::format("k{}: *a\n", key);
  EXPECT_THAT(refusal_of("aliases.yaml", aliases, "rec train -m aliases.yaml"), HasSubstr("aliases stand for more"));
  EXPECT_THAT(refusal_of("ids.json", R"({"model": {"vocab": {"a": 16000000}, "merges": []}})",
                         "tokenize text.txt --tokenizer ids.json"),
              HasSubstr("has the id 16000000"));
  EXPECT_THAT(
      refusal_of("wide.csv", "y" + std::string(kMostColumns, ',') + "\n", "rec convert wide.csv --label y --out new"),
      HasSubstr("more than 100,000 cells"));
  for (int depth = 0; depth < 30; ++depth)
    write_file(folder_ / fmt::format("{}.yaml", depth),
               depth == 0 ? "{}" : fmt::format("include: [{0}.yaml, {0}.yaml]", depth - 1), false);
  EXPECT_THAT(refusal("bench run --config 29.yaml"), HasSubstr("includes more than 1000 files"));
}

}  // namespace
}  // namespace scoria
