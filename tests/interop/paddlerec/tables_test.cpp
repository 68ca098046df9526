// Tables with lists, times, histories, weights, groups and numbers to predict, from `convert` to `predict`.
#include <arrow/api.h>
#include <arrow/io/file.h>
#include <fmt/ranges.h>
#include <parquet/arrow/writer.h>

#include <random>

#include "interop/paddlerec/fixture.h"
#include "tasks/rows/group_metrics.h"

namespace scoria {
namespace {

class Tables : public RecRuns {
 protected:
  Json convert(const std::string& text, const std::string& flags) {
    put(folder_ / "table.csv", text);
    return result_of(rec("convert table.csv --out data --overwrite " + flags));
  }

  // Of the default model, on the test rows.
  Json trained_and_scored(const std::string& more = "") const {
    result_of(rec("train -m data/config.yaml --precision fp32 --overwrite " + more));
    return result_of(rec("infer -m data/config.yaml " + more))["epochs"].back();
  }

  std::string all_rows() const {
    return read_file(folder_ / "data/train/part-0.txt") + read_file(folder_ / "data/test/part-0.txt");
  }

  // What each row has in that slot.
  std::vector<std::string> slot_of(const Path& file, const std::string& slot) const {
    std::vector<std::string> rows;
    for (const std::string& line : lines_of(file)) {
      std::string& values = rows.emplace_back();
      for (const std::string& word : split(line, ' ')) {
        if (word.starts_with(slot + ":")) values += (values.empty() ? "" : " ") + word.substr(slot.size() + 1);
      }
    }
    return rows;
  }

  // A film with the tag t0 is liked. Hardly any two films have the same tags.
  static std::vector<std::string> tags_of(int row) {
    std::mt19937 random(row);
    std::vector<std::string> tags{fmt::format("t{}", row % 3)};
    for (int i = 0; i < 1 + row % 4; ++i) tags.push_back(fmt::format("t{}", 3 + random() % 20));
    std::swap(tags[0], tags[random() % tags.size()]);
    return tags;
  }

  static std::string films(int count, const std::string& open, const std::string& between, const std::string& close) {
    std::string text = "shop,tags,liked\n";
    for (int row = 0; row < count; ++row)
      text += fmt::format("s{},{}{}{},{:d}\n", row % 7, open, fmt::join(tags_of(row), between), close, row % 3 == 0);
    return text;
  }

  // Each user keeps to items of one parity.
  static std::string events(int count) {
    std::string text = "event,user,item,price,time,click,buy\n";
    for (int row = 0; row < count; ++row) {
      const int user = row % 13, item = row / 13 * 7 % 10;
      const bool clicks = user % 2 == item % 2;
      text += fmt::format("e{},u{},i{},{}.5,{},{:d},{:d}\n", row, user, item, row % 6, row, clicks, clicks && item < 5);
    }
    return text;
  }
};

TEST_F(Tables, AListIsFoundHoweverItIsWritten) {
  EXPECT_EQ(convert(films(300, "", "|", ""), "--label liked")["lists"], Json({"tags"}));
  const std::string expected = all_rows();
  for (const auto& [open, between, close] :
       std::vector<std::array<const char*, 3>>{{"\"", ", ", "\""},
                                               {"", ";", ""},
                                               {"", " ", ""},
                                               {"\"['", "', '", "']\""},
                                               {"['", "' '", "']"},
                                               {R"("["")", R"("","")", R"(""]")"}}) {
    convert(films(300, open, between, close), "--label liked");
    EXPECT_EQ(all_rows(), expected) << open << between;
  }

  arrow::StringBuilder shops;
  const auto tag = std::make_shared<arrow::StringBuilder>();
  arrow::ListBuilder tags(arrow::default_memory_pool(), tag);
  arrow::BooleanBuilder liked;
  for (int row = 0; row < 300; ++row) {
    ASSERT_TRUE((shops.Append(fmt::format("s{}", row % 7)) & liked.Append(row % 3 == 0) & tags.Append()).ok());
    ASSERT_TRUE(tag->AppendValues(tags_of(row)).ok());
  }
  const auto table =
      arrow::Table::Make(arrow::schema({arrow::field("shop", shops.type()), arrow::field("tags", tags.type()),
                                        arrow::field("liked", liked.type())}),
                         {*shops.Finish(), *tags.Finish(), *liked.Finish()});
  ASSERT_TRUE(parquet::arrow::WriteTable(*table, arrow::default_memory_pool(),
                                         *arrow::io::FileOutputStream::Open(folder_ / "films"), 70)
                  .ok());
  result_of(rec("convert films --label liked --out data --overwrite"));
  EXPECT_EQ(all_rows(), expected);
}

TEST_F(Tables, PlacesWithCommasAndBlanksAreNoLists) {
  std::string text = "place,liked\n";
  for (int row = 0; row < 200; ++row)
    text +=
        fmt::format("\"{}\",{}\n", std::array{"Lyon, France", "New York City, NY, USA", "Metz"}.at(row % 3), row % 2);
  EXPECT_FALSE(convert(text, "--label liked").contains("lists"));
  EXPECT_EQ(convert(text, "--label liked --list place")["lists"], Json({"place"}));
}

TEST_F(Tables, TheDefaultLearnsFromAListAndReportsALinearModel) {
  convert(films(1500, "", "|", ""), "--label liked");
  const Json scored = trained_and_scored();
  EXPECT_GT(scored["auc"], 0.99);
  EXPECT_GT(scored["linear_model"]["auc"], 0.99);
  result_of(rec("infer -m data/config.yaml --report report.html"));
  EXPECT_THAT(read_file(folder_ / "report.html"), HasSubstr("ogistic regression"));
}

TEST_F(Tables, ByTimeTheLatestRowsAreTested) {
  for (const char* form : {"{}", "2026-03-{:02}", "2026-03-01T{:02}:00:00Z", "2026-03-01 09:00:00.{:03}000001+01:00",
                           "2026/3/{}", "{}.03.2026 9:30", "{} Mar 2026"}) {
    std::string text = "when,size,liked\n";
    for (const int day : {7, 1, 10, 3, 2, 9, 5, 8, 4, 6})
      text += fmt::format("{},{},{}\n", fmt::format(fmt::runtime(form), day), day > 8 ? 5.5 : day % 2 + 0.5, day % 2);
    EXPECT_EQ(convert(text, "--label liked --time when")["dense"], Json({"size"}));
    EXPECT_THAT(slot_of("data/test/part-0.txt", "dense_feature"), ElementsAre("9", "9")) << form;
    put(folder_ / "bad.csv", text + "01/02/26,1.5,0\n");
    EXPECT_THAT(refusal(rec("convert bad.csv --label liked --time when --out bad")),
                HasSubstr("bad.csv:12: column 'when'"));
  }
}

TEST_F(Tables, ARefitLearnsTheValidationRowsAndResumesAlike) {
  // The shops s2 and s3 open when the training rows have ended, and in the end they are the only ones.
  std::string text = "when,shop,liked\n";
  for (int row = 0; row < 2000; ++row)
    text += fmt::format("{},s{},{}\n", row, row % 2 + (row >= 1470 ? 2 : 0), row % 2);
  convert(text, "--label liked --time when");
  EXPECT_GT(trained_and_scored("-o runner.refit=False")["loss"], 0.5);
  const Json scored = trained_and_scored("-o runner.model_save_path=whole");
  EXPECT_LT(scored["loss"], 0.3);
  const std::string words = "train -m data/config.yaml --precision fp32 -o runner.model_save_path=parts --resume";
  // The best epoch serves until the refit is whole.
  const Json stopped = result_of(rec(words + " --stop-after " + to_text(90 * scored["epoch"].get<int>() + 30)));
  EXPECT_EQ(result_of(rec("infer -m data/config.yaml -o runner.model_save_path=parts"))["epochs"][0]["epoch"],
            stopped["best_epoch"]);
  EXPECT_EQ(result_of(rec(words))["epochs"].back()["samples"], 1600);
  EXPECT_EQ(model_file("parts", scored["epoch"]), model_file("whole", scored["epoch"]));
}

TEST_F(Tables, ARefitThatGoesBadlyLeavesTheBestEpochToServe) {
  std::string text = "when,shop,price,liked\n";
  for (int row = 0; row < 2000; ++row) text += fmt::format("{},s{},{}.5,{}\n", row, row % 2, row % 51, row % 2);
  convert(text, "--label liked --time when");
  // The price moves no weight in the training rows, and in the validation rows it is loud noise.
  for (const std::string part : {"train", "validation"}) {
    const Path file = folder_ / "data" / part / "part-0.txt";
    std::string rows;
    for (int row = 0; const std::string& line : lines_of(file)) {
      std::mt19937 random(row++);
      const int value = part == "train" ? 0 : random() % 2 == 0 ? 100000000 : -100000000;
      for (const std::string& word : split(line, ' '))
        rows += (word.starts_with("dense_feature:") ? fmt::format("dense_feature:{}", value) : word) + " ";
      rows.back() = '\n';
    }
    put(file, rows);
  }
  // The first term spoils the ranking. The second shifts all logits alike, which only the loss shows.
  for (const auto& [run, term] : {std::pair{"noisy", "batch.dense * weight"},
                                  {"shifted", "batch.dense * weight * 1e-10 + where(square(weight) > 0, 3, 0)"}}) {
    put(folder_ / "linear.cpp", fmt::format("#define TERM ({})\n", term) + R"(#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;
Scores forward(Scope s, const Batch& batch) {
  const Tensor ids = pooled(Embedding(s / "ids", batch.columns.ids, 1)(batch.ids), batch).flatten(1).sum(1, true);
  const Tensor weight = param(s / "dense", {1}, zeros);
  return with_padded_logits(ids + TERM.sum(1, true), batch);
}
SCORIA_REC_MODEL(.rank = forward);
)");
    const std::string words = fmt::format(
        " -m data/config.yaml -o runner.epochs=2 runner.model={0} runner.model_save_path={1} "
        "runner.infer_load_path={1}",
        (folder_ / "linear.cpp").string(), run);
    const Json trained = result_of(rec("train --precision fp32" + words));
    EXPECT_EQ(trained["epochs"].back().value("is_rejected", false), true) << run;
    const Json scored = result_of(rec("infer" + words))["epochs"].back();
    EXPECT_EQ(scored["epoch"], trained["best_epoch"]);
    EXPECT_EQ(scored["auc"], 1);
  }
}

TEST_F(Tables, AnotherLimitOnEpochsDoesNotChangeTheKindOfTheEpochUnderWay) {
  std::string text = "when,shop,liked\n";
  for (int row = 0; row < 2000; ++row) text += fmt::format("{},s{},{}\n", row, row % 7, row % 7 % 2);
  convert(text, "--label liked --time when");
  const auto samples = [&](const std::string& folder, int epochs, const std::string& more = "") {
    const Json result = result_of(rec(
        fmt::format("train -m data/config.yaml --precision fp32 -o runner.train_batch_size=144 runner.shuffle=False "
                    "runner.model_save_path={} runner.epochs={} --resume {}",
                    folder, epochs, more)));
    return column<int>(result["epochs"], "samples");
  };
  // An ordinary epoch has ten batches.
  EXPECT_THAT(samples("whole", 1), ElementsAre(1440, 1600));
  EXPECT_THAT(samples("raised", 1, "--stop-after 13"), ElementsAre(1440));
  EXPECT_THAT(samples("raised", 3), ElementsAre(1440, 1600));
  EXPECT_EQ(model_file("raised", 1), model_file("whole", 1));
  EXPECT_THAT(samples("lowered", 3, "--stop-after 13"), ElementsAre(1440));
  EXPECT_THAT(samples("lowered", 1).at(1), 1440);
}

TEST_F(Tables, AHistoryHasOnlyWhatItsUserLikedStrictlyBefore) {
  put(folder_ / "test.csv", "user,item,time,click\nann,a,9,1\nbob,a,9,0\nann,b,10,0\n");
  convert("user,item,time,click\nann,a,3,1\nann,b,1,1\nbob,c,2,1\nann,c,3,1\nann,d,4,0\nann,b,5,1\nbob,a,1,0\n",
          "--label click --user user --time time --history item --history-length 3 --test test.csv");
  // The users have the ids 1 and 2, and the items a to d those from 3 on.
  EXPECT_THAT(slot_of("data/train/part-0.txt", "3"), ElementsAre("4", "", "", "4", "4 3 5", "4 3 5", ""));
  EXPECT_THAT(slot_of("data/test/part-0.txt", "3"), ElementsAre("3 5 4", "5", "5 4 3"));
  put(folder_ / "new.csv", "user,item,time\nann,d,11\ncy,d,11\nbob,d,2\n");
  result_of(rec("convert new.csv --like data --out new"));
  EXPECT_THAT(slot_of("new/part-0.txt", "3"), ElementsAre("5 4 3", "", ""));
  EXPECT_THAT(refusal(rec("convert table.csv --label click --history item --out x")), HasSubstr("--user and --time"));
}

TEST_F(Tables, AHistoryMayBeAColumn) {
  put(folder_ / "test.csv", "seen,item,click\nz|q|a,b,1\n");
  convert("seen,item,click\nb|z,a,1\n,b,0\na,a,0\nz|a|b,b,1\n", "--label click --history seen=item --test test.csv");
  EXPECT_THAT(slot_of("data/train/part-0.txt", "2"), ElementsAre("2 3", "", "1", "3 1 2"));
}

TEST_F(Tables, WeightsMoveThePrediction) {
  std::string text = "shop,worth,liked\n";
  for (int row = 0; row < 2000; ++row) text += fmt::format("s{},{},{}\n", row % 3, 1 + 3 * (row % 2), row % 2);
  convert(text, "--label liked --weight worth");
  trained_and_scored(
      "-o runner.validation_data_dir= runner.early_stop_patience=0 H.optimizer.plateau_factor=1 "
      "runner.epochs=8 runner.infer_start_epoch=7");
  result_of(rec("predict data table.csv -o runner.infer_start_epoch=7"));
  EXPECT_NEAR(std::stod(split(lines_of("predictions.csv")[1], ',')[1]), 0.8, 0.05);
  put(folder_ / "table.csv", text + "s1,-2,1\n");
  EXPECT_THAT(refusal(rec("convert table.csv --label liked --weight worth --out x")), HasSubstr("table.csv:2002"));
}

TEST_F(Tables, NumbersAndClassesArePredictedTogether) {
  std::string text = "order,shop,size,spent,returned\n";
  for (int row = 0; row < 2000; ++row)
    text += fmt::format("{},s{},{}.5,{},{}\n", row == 0 ? "=1+1" : fmt::format("\"o,{}\"", row), row % 3, row % 7,
                        1000 + 100 * (row % 3) + 10 * (row % 7), row % 7 > 4 ? "yes" : "no");
  convert(text, "--label spent --label returned");
  const Json scored = trained_and_scored();
  EXPECT_LT(scored["rmse_spent"], 10);
  EXPECT_EQ(scored["auc_returned"], 1);

  // From another folder, and with the column that told the rows apart.
  Command command = rec("predict ../data ../table.csv --out scores.csv");
  make_directories(command.directory = folder_ / "elsewhere");
  result_of(command);
  const std::vector<std::string> lines = lines_of("elsewhere/scores.csv");
  ASSERT_EQ(lines.size(), 2001);
  EXPECT_EQ(lines[0], "order,spent,returned");
  EXPECT_THAT(lines[1], testing::StartsWith("'=1+1,"));
  EXPECT_THAT(lines[6], testing::StartsWith("\"o,5\","));
  EXPECT_NEAR(std::stod(split(lines[6], ',')[2]), 1250, 20);
  EXPECT_GT(std::stod(split(lines[6], ',')[3]), 0.5);
  EXPECT_THAT(refusal(rec("predict data table.csv --id ordre")), HasSubstr("did you mean 'order'?"));
  EXPECT_THAT(refusal(rec("predict data table.csv --out table.csv")), HasSubstr("table.csv"));
  EXPECT_EQ(read_file(folder_ / "table.csv"), text);
}

TEST(GroupMetrics, RankEachGroupsOwnRows) {
  rows::GroupMetrics metrics;
  metrics.add(1, 0.9F, false);
  metrics.add(2, 0.5F, true);
  metrics.add(1, 0.8F, true);
  metrics.add(3, 0.5F, false);
  metrics.add(2, 0.5F, false);
  metrics.add(1, 0.1F, false);
  metrics.add(1, 0.2F, false);
  metrics.add(4, 0.1F, true);
  for (int i = 0; i < 10; ++i) metrics.add(4, 0.3F, false);
  const Json result = metrics.finish();
  const double second = 1 / std::log2(3);
  EXPECT_EQ(result["groups"], 4);
  EXPECT_NEAR(result["group_auc"], (4 * 2.0 / 3 + 2 * 0.5) / 17, 1e-12);
  EXPECT_NEAR(result["hit_rate"], 2.0 / 3, 1e-12);
  EXPECT_NEAR(result["ndcg"], (second + (1 + second) / 2) / 3, 1e-12);
}

TEST_F(Tables, TrainingGoesOnWhileOnlyTheLossImproves) {
  convert(events(2600), "--label click --user user --time time");
  const Json trained = result_of(rec("train -m data/config.yaml --precision fp32 -o runner.model=dnn runner.epochs=6"));
  const Json& best = trained["epochs"][trained["best_epoch"].get<int>()]["validation"];
  ASSERT_EQ(trained["epochs"][1]["validation"]["auc"], 1);
  EXPECT_EQ(best["auc"], 1);
  EXPECT_LT(best["loss"], trained["epochs"][1]["validation"]["loss"]);
}

class OnATable : public Tables, public testing::WithParamInterface<std::string> {};

TEST_P(OnATable, EveryRankingModelLearns) {
  if (!is_full_run() && std::ranges::count(Arguments{"dcn_v2", "dlrm", "din", "esmm"}, GetParam()) == 0)
    GTEST_SKIP() << "for a full run";
  const bool has_two_tasks = std::ranges::count(Arguments{"esmm", "escm2", "aitm"}, GetParam()) > 0;
  convert(events(2600), std::string("--label click --user user --time time --history item --history-length 5") +
                            (has_two_tasks ? " --label buy" : ""));
  const Json scored = trained_and_scored("-o runner.epochs=6 runner.model=" + GetParam());
  EXPECT_EQ(scored["groups"], 13);
  // No sum of a user's and an item's effect tells the label.
  if (GetParam() != "logistic_regression") EXPECT_GT(scored["group_auc"], 0.8);
}

INSTANTIATE_TEST_SUITE_P(Rec, OnATable,
                         testing::Values("tabular", "logistic_regression", "fm", "ffm", "dnn", "wide_deep", "deepfm",
                                         "dcn", "dcn_v2", "xdeepfm", "autoint", "difm", "gatenet", "deepfefm",
                                         "fat_deepffm", "flen", "dlrm", "finalmlp", "din", "dien", "bst", "dmr", "mmoe",
                                         "ple", "share_bottom", "esmm", "escm2", "aitm", "ncf"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace scoria
