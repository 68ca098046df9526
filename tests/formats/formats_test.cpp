// What a release has stored must open whole in every later one. The folder 1 is never edited to make these pass.
#include "base/formats.h"

#include <cstdlib>

#include "data/corpus.h"
#include "fleet/messages.h"
#include "support/machines.h"
#include "support/stored.h"
#include "tasks/text/run_folder.h"
#include "tools/jobs/history.h"
#include "train/safetensors.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

// Another instruction set rounds otherwise.
constexpr double kRounding = 1e-4;

class Formats : public Stored {
 protected:
  Json expected(const std::string& name) const {
    return parse_json(read_file(folder_ / "expected" / (name + ".json")));
  }

  static void expect_same(const Json& actual, const Json& wanted) {
    ASSERT_FALSE(wanted.empty());
    EXPECT_THAT(actual.get<std::vector<double>>(), Pointwise(DoubleNear(kRounding), wanted.get<std::vector<double>>()));
  }

  static std::vector<double> numbers_in(const std::string& lines) {
    std::vector<double> numbers;
    for (const std::string& line : split(trimmed(lines), '\n')) numbers.push_back(std::stod(line));
    return numbers;
  }

  void rewrite_checkpoint(const std::string& key, const std::string& value) const {
    Metadata metadata = SafetensorsFile(checkpoint("run")).metadata();
    metadata.erase("scoria.checksum");
    metadata.at(key) = value;
    write_safetensors(checkpoint("run"), {}, metadata);
  }
};

TEST_F(Formats, TheCorpusHasAllOfItsText) {
  const Corpus corpus(folder_ / "corpus");
  std::vector<std::string> documents;
  for (const CorpusSplit* split : {&corpus.train(), &corpus.validation()}) {
    for (int64_t document = 0; document < split->documents(); ++document) {
      std::vector<int32_t> ids(split->document_length(document));
      split->read(document, ids);
      documents.push_back(corpus.tokenizer().decode(ids));
    }
  }
  std::vector<std::string> paragraphs = split(read_file(folder_ / "text.txt"), '\n');
  std::erase(paragraphs, "");
  EXPECT_THAT(documents, testing::UnorderedElementsAreArray(paragraphs));
}

TEST_F(Formats, TheFrozenRecipeTrainsAsItDid) {
  const Json result = result_of(scoria("train recipe.cpp --out new" + kSizes)), before = expected("recipe");
  expect_same(result["losses"], before["losses"]);
  EXPECT_NEAR(result["val_bpb"], before["val_bpb"], kRounding);
  for (const auto& entry : before.items()) EXPECT_TRUE(result.contains(entry.key())) << entry.key();
}

TEST_F(Formats, TheFrozenWorkloadTrainsAsItDid) {
  const ProcessResult result =
      run_process(scoria("bench workload workload.cpp --size tiny --precision fp32 --warmup 0 --observations 3"), 300);
  std::vector<Json> events = messages_in(result.output);
  std::erase_if(events, [](const Json& event) { return !event.contains("loss"); });
  expect_same(column<double>(events, "loss"),
              column<double>(messages_in(read_file(folder_ / "expected/workload.jsonl")), "loss"));
}

TEST_F(Formats, ARunResumes) {
  const Json result = result_of(scoria("train --resume --out run --data corpus"));
  expect_same(result["losses"], expected("run")["losses"]);
  EXPECT_NEAR(result["val_bpb"], expected("run")["val_bpb"], kRounding);
  EXPECT_THAT(column<int>(events("run", "step"), "step"), ElementsAre(0, 1, 2, 3));
}

TEST_F(Formats, ACheckpointMayCallItsFormatAVersion) {
  const std::string record = SafetensorsFile(checkpoint("run")).metadata().at("scoria.run");
  write_safetensors(checkpoint("run"), {}, {{"scoria.version", "1"}, {"scoria.run", record}});
  EXPECT_EQ(text::RunCheckpoint(checkpoint("run")).record.progress.step(), 2);
}

TEST_F(Formats, AJobResumesUnderAnotherLayout) {
  const Json result = result_of(scoria("train job.toml --precision fp32 --out job"));
  EXPECT_EQ(result["first_step"], 3);
  expect_same(result["losses"], expected("job")["losses"]);
}

TEST_F(Formats, ARecommendationModelScoresAndResumes) {
  result_of(scoria("rec convert table.csv --like table --out again"));
  const std::string encoded = read_file(folder_ / "again/part-0.txt");
  for (const std::string& row : split(trimmed(read_file(folder_ / "table/test/part-0.txt")), '\n'))
    EXPECT_THAT(encoded, HasSubstr(row));

  result_of(scoria("rec infer --predictions scores.txt" + kRecModel));
  expect_same(numbers_in(read_file(folder_ / "scores.txt")),
              numbers_in(read_file(folder_ / "expected/predictions.txt")));
  const Json result = result_of(scoria("rec train --resume" + kRecModel + " runner.epochs=2"));
  expect_same(column<double>(result["epochs"], "loss"), column<double>(expected("rec")["epochs"], "loss"));
}

TEST_F(Formats, ATableWithListsAndHistoriesEncodesLaterRows) {
  std::filesystem::copy(source_directory() / "tests/formats/2", folder_ / "log");
  result_of(scoria("rec convert log/later.csv --like log --out later"));
  EXPECT_EQ(read_file(folder_ / "later/part-0.txt"), read_file(folder_ / "log/expected.txt"));
}

TEST_F(Formats, ACampaignGoesOn) {
  const Json status = result_of(scoria("research status workspace"));
  EXPECT_EQ(status["rounds"], expected("workspace")["rounds"]);
  edit("workspace/train.cpp", "\"lr\", 2.0", "\"lr\", 0.1");
  const Json round = result_of(scoria("research try workspace -m Lower --data corpus"));
  EXPECT_EQ(round["status"], "discard");
  EXPECT_NEAR(result_of(scoria("research status workspace"))["val_bpb"], status["val_bpb"], kRounding);
}

TEST_F(Formats, ResultsOfJobsServeAsABaseline) {
  const Json result = result_of(with(scoria("jobs run jobs.toml --device cpu --baseline jobs --times jobs --out new"),
                                     {{"SCORIA_HOME", folder_.path()}}));
  EXPECT_THAT(column<Json>(result["jobs"], "class"), ElementsAre(nullptr, "broken-trunk"));
  // The history has both runs.
  ::setenv("SCORIA_HOME", folder_.path().c_str(), 1);
  for (const Path& source : {Path("/tmp/stored/jobs.toml"), folder_ / "jobs.toml"})
    EXPECT_THAT(jobs::times_in_history(source), ElementsAre(testing::Key("sound"))) << source;
}

TEST_F(Formats, ABenchmarkAndAValidationAreReportedAgain) {
  EXPECT_EQ(result_of(scoria("bench report bench"))["benches"], expected("bench")["benches"]);
  EXPECT_EQ(result_of(scoria("bench run --resume bench"))["score"], expected("bench")["score"]);
  const Json merged = result_of(scoria("validate merged --merge validation"));
  EXPECT_THAT(column<std::string>(merged["tests"], "status"), ElementsAre("passed", "skipped"));
}

TEST_F(Formats, ANewerOneIsRefusedByName) {
  const auto names = [](const StoredFormat& format) {
    return AllOf(HasSubstr(format.noun), HasSubstr("format 99"), HasSubstr("from a newer Scoria"));
  };
  const std::vector<std::tuple<StoredFormat, std::string, std::string>> cases{
      {kRunFormat, "run/events.jsonl", "train --resume --out run --data corpus"},
      {kCheckpointFormat, "job/checkpoint/step-2/checkpoint.json", "train job.toml --out job"},
      {kCheckpointFormat, "rec/0/checkpoint.json", "rec infer" + kRecModel},
      {kColumnsFormat, "table/columns.json", "rec convert table.csv --like table --out again"},
      {kWorkspaceFormat, "workspace/.research/history.json", "research status workspace"},
      {kJobsRunFormat, "jobs/results.json", "jobs shard jobs.toml --num-shards 2 --times jobs"},
      {kJobsRunFormat, "jobs/journal.jsonl", "jobs run jobs.toml --out jobs"},
      {kBenchRunFormat, "bench/run.json", "bench run --resume bench"},
      {kValidationFormat, "validation/results.json", "validate merged --merge validation"}};
  for (const auto& [format, file, words] : cases) {
    edit(file, "\"format\":1", "\"format\":99");
    const std::string before = read_file(folder_ / file);
    EXPECT_THAT(refusal(words), names(format));
    EXPECT_EQ(read_file(folder_ / file), before) << file;
  }
  rewrite_checkpoint("scoria.recipe_api", "99");
  EXPECT_THAT(refusal("sample run"), HasSubstr("version 99 of the API, from a newer Scoria"));
  rewrite_checkpoint("scoria.format", "99");
  EXPECT_THAT(refusal("sample run"), names(kCheckpointFormat));
  edit("corpus/corpus.bin", "SCORIACP\x01", "SCORIACP\x63");
  EXPECT_THAT(refusal("tokenize text.txt --data corpus"), names(kCorpusFormat));

  // A history is no reason not to run jobs. SQLite keeps the number in the four bytes from 60 on.
  std::string history = read_file(folder_ / "history.sqlite");
  history[63] = 99;
  write_file(folder_ / "history.sqlite", history, false);
  const Command run = with(scoria("jobs run jobs.toml --out new"), {{"SCORIA_HOME", folder_.path()}});
  EXPECT_THAT(run_process(run, 60).errors, names(kHistoryFormat));
  EXPECT_EQ(read_file(folder_ / "history.sqlite"), history);
}

}  // namespace
}  // namespace scoria
