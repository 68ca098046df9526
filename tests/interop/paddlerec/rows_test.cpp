#include <zlib.h>

#include <cmath>
#include <set>

#include "data/rows.h"
#include "interop/paddlerec/fixture.h"

namespace scoria {
namespace {

class RowFiles : public RecRuns {
 protected:
  RowOptions options_for(const std::string& text, int64_t batch = 2) {
    put(folder_ / "rows", text);
    RowOptions options = options_;
    options.files = row_files(folder_ / "rows");
    options.batch = batch;
    return options;
  }

  static RowBatch all_of(const std::unique_ptr<BatchSource>& source) {
    RowBatch all;
    const auto append = [](auto& to, const auto& more) { to.insert(to.end(), more.begin(), more.end()); };
    for (RowBatch batch; source->next(batch); all.count += batch.count) {
      append(all.ids, batch.ids);
      append(all.dense, batch.dense);
      append(all.labels, batch.labels);
      append(all.targets, batch.targets);
      append(all.wanted, batch.wanted);
    }
    return all;
  }

  RowBatch read(const std::string& text, int64_t batch = 2) { return all_of(stream_rows(options_for(text, batch))); }

  static std::string criteo_row(const std::string& second_count) {
    return "1\t10\t" + second_count + std::string(12, '\t') + "05db9164" + std::string(8, '\t') + "a73ee510" +
           std::string(17, '\t') + "\n";
  }

  RowOptions options_{.shape = {.slots = 3, .dense = 2, .ids = 35, .labels = {"click"}}};
};

TEST_F(RowFiles, SlotsComeInAnyOrder) {
  const RowBatch rows = read("3:34 dense_feature:-1.5e1 1:0 click:1.0 dense_feature:+2 2:7");
  EXPECT_THAT(rows.ids, ElementsAre(0, 7, 34));
  EXPECT_THAT(rows.dense, ElementsAre(-15, 2));
  EXPECT_THAT(rows.labels, ElementsAre(1));
}

TEST_F(RowFiles, HowAFileWasSavedChangesNothing) {
  const std::string clean = slot_rows(30001);
  gzFile packed = gzopen((folder_ / "packed").c_str(), "wb1");
  gzwrite(packed, clean.data(), clean.size());
  gzclose(packed);
  const RowBatch expected = read(clean, 512);
  ASSERT_EQ(expected.count, 30001);
  EXPECT_EQ(expected.ids.back(), 10);
  for (const std::string& text :
       {replace_all(clean, "\n", "\r\n"), "\n" + replace_all(clean, "\n", " \n\t\n\n"), replace_all(clean, " ", "\t"),
        "\xef\xbb\xbf" + replace_all(clean, " ", "  "), std::string(trimmed(clean)), read_file(folder_ / "packed")}) {
    const RowBatch rows = read(text, 7);
    EXPECT_TRUE(rows.ids == expected.ids && rows.dense == expected.dense && rows.labels == expected.labels);
  }
}

TEST_F(RowFiles, ABadRowIsNamedAtAnyBatchSize) {
  const std::string good = "click:1 dense_feature:1 dense_feature:2 1:3 2:4 3:5\n";
  for (const auto& [from, to, message] : std::vector<std::tuple<std::string, std::string, std::string>>{
           {"1:3", "1:35", "slot 1: the id '35' is not from 0 to 34"},
           {"2:4", "2:-1", "slot 2: the id '-1' is not from 0 to 34"},
           {"2:4", "2:99999999999999999999", "slot 2: the id '9999"},
           {"2:4", "2:4.5", "slot 2: the id '4.5'"},
           {"3:5", "3:", "slot 3: the id is missing"},
           {"3:5", "3", "'3' is not of the form slot:value"},
           {"3:5", "3:5 3:6", "slot 3: it has 2 values"},
           {"click:1 ", "", "slot click: the label is missing"},
           {"click:1", "click:2", "slot click: the label '2' is neither 0 nor 1"},
           {" dense_feature:2", "", "slot dense_feature: it has 1 value, but the model takes 2"},
           {"1:3", "1:3 dense_feature:3", "slot dense_feature: it has 3 values"},
           {"feature:2", "feature:-inf", "slot dense_feature, value 2: '-inf' is not finite"},
           {"feature:2", "feature:nan", "slot dense_feature, value 2: 'nan' is not finite"},
           {"feature:1", "feature:1e39", "slot dense_feature, value 1: '1e39' is not finite"},
           {"feature:1", "feature:1,5", "slot dense_feature, value 1: '1,5' is not a number"}}) {
    for (const int64_t batch : {1, 2, 512})
      EXPECT_THAT(error_of([&] { read(slot_rows(4) + "\n" + replace_all(good, from, to), batch); }),
                  HasSubstr("rows:6: " + message));
  }
  EXPECT_THAT(error_of([&] { read(slot_rows(50000) + "click:1\n"); }), HasSubstr("rows:50001: "));
  options_.shape.takes_log_of_dense = true;
  EXPECT_FLOAT_EQ(read(good).dense[1], std::log(3.0F));
  EXPECT_THAT(error_of([&] { read(replace_all(good, "feature:2", "feature:-1")); }), HasSubstr("no finite ln(1 + x)"));
}

TEST_F(RowFiles, IdsOutsideTheTableMayBeHashed) {
  options_.hashes_ids = true;
  const RowBatch rows = read(
      "click:1 dense_feature:1 dense_feature:2 1:red 2:35 3:34\nclick:1 dense_feature:1 dense_feature:2 1:35 2:red "
      "3:-1");
  EXPECT_THAT(rows.ids, testing::Each(AllOf(testing::Ge(1), testing::Lt(35))));
  EXPECT_THAT(rows.ids, ElementsAre(rows.ids[4], rows.ids[3], 34, testing::_, testing::_, testing::_));
}

TEST_F(RowFiles, RawCriteoGivesPaddleRecsIdsAndAFiniteScale) {
  options_.shape = {.slots = 26, .dense = 13, .ids = 1000001, .labels = {"click"}, .takes_log_of_dense = true};
  const RowBatch rows = read(criteo_row("-3") + criteo_row("600"));
  EXPECT_THAT((std::array{rows.ids[0], rows.ids[8], rows.ids[18]}), ElementsAre(737395, 27346, 26230));
  EXPECT_THAT((std::array{rows.dense[0], rows.dense[1], rows.dense[2], rows.dense[14]}),
              testing::Pointwise(testing::FloatEq(), {std::log(1.5F), 0.0F, 0.0F, std::log(2.0F)}));
  EXPECT_THAT(error_of([&] { read(criteo_row("1") + criteo_row("1\t")); }),
              HasSubstr("rows:2: the row has 41 values, not 40"));
  EXPECT_THAT(error_of([&] { read("x" + criteo_row("1")); }), HasSubstr("rows:1: slot click: the label 'x1'"));
  EXPECT_THAT(error_of([&] { read("1\t2\t3\n"); }), HasSubstr("rows:1: the row has 3 values, not 40"));
  options_.criteo_hash = CriteoHash::xxh32;
  EXPECT_EQ(read(criteo_row("1")).ids[0], 189102);
}

TEST_F(RowFiles, OtherFormatsAreNamed) {
  EXPECT_THAT(error_of([&] { read("age,clicked\n30,1\n"); }), HasSubstr("scoria rec convert"));
  EXPECT_THAT(error_of([&] { read("PAR1...."); }), HasSubstr("a Parquet table goes through scoria rec convert"));
  options_.shape = {.dense = 2, .ids = 1, .labels = {"marital", "income"}};
  EXPECT_THAT(read("0, 1,2.5,3\r\n").dense, ElementsAre(2.5, 3));
  EXPECT_THAT(error_of([&] { read("0,1,2,3\n0,,2,3"); }), HasSubstr("rows:2: slot income: the label is missing"));
  options_.needs_labels = false;
  EXPECT_THAT(read("2,3\n0,1,4,5").dense, ElementsAre(2, 3, 4, 5));
}

TEST_F(RowFiles, ShufflingKeepsEachRowWholeAndFollowsTheSeed) {
  std::string text;
  for (int i = 0; i < 500; ++i)
    text += fmt::format("click:{} dense_feature:{} dense_feature:0 1:{} 2:0 3:0\n", i % 2, i, i % 35);
  options_.shuffled_rows = 64;
  const RowBatch rows = read(text, 7);
  std::set<int> seen;
  for (int64_t row = 0; row < rows.count; ++row) {
    const auto i = static_cast<int>(rows.dense[2 * row]);
    EXPECT_TRUE(seen.insert(i).second && rows.ids[3 * row] == i % 35 && rows.labels[row] == i % 2);
  }
  EXPECT_EQ(seen.size(), 500);
  EXPECT_EQ(read(text, 100).dense, rows.dense);
  options_.seed = 1;
  EXPECT_NE(read(text, 7).dense, rows.dense);
}

TEST_F(RowFiles, SampledHistoriesDifferBetweenBatchesAndRepeatBetweenRuns) {
  options_.shape = {.slots = 5, .ids = 10001, .negatives = 20};
  std::string text;
  for (int time = 9; time >= 0; --time) {
    for (int user = 0; user < 1000; ++user) text += fmt::format("{},{},{}\n", user, 1 + 10 * user + time, time);
  }
  const Interactions interactions(options_for(text, 16));
  const std::unique_ptr<BatchSource> source = interactions.sample(1, 20);
  std::set<std::vector<int32_t>> batches;
  for (RowBatch batch; source->next(batch); batches.insert(batch.targets)) {
    EXPECT_EQ(std::set(batch.negatives.begin(), batch.negatives.end()).size(), 20);
    for (int64_t row = 0; row < batch.count; ++row) {
      const int32_t next = batch.targets[row];
      const std::vector<int32_t> history(&batch.ids[5 * row], &batch.ids[5 * row] + 5);
      EXPECT_EQ(history, next % 10 == 5 ? (std::vector{next - 4, next - 3, next - 2, next - 1, -1})
                                        : (std::vector{next - 5, next - 4, next - 3, next - 2, next - 1}));
    }
  }
  EXPECT_EQ(batches.size(), 20);
  EXPECT_EQ(all_of(interactions.sample(1, 20)).targets, all_of(interactions.sample(1, 20)).targets);
  EXPECT_THAT(error_of([&] { Interactions(options_for("1,2,3\n1,10001,4")); }),
              HasSubstr("rows:2: slot item: the id '10001'"));
}

TEST_F(RowFiles, HistoriesKeepTheirLastItems) {
  options_.shape = {.slots = 2, .ids = 10, .negatives = 1};
  const RowBatch rows = all_of(stream_histories(options_for(
      "user_id:7 hist_item:1\thist_item:2 hist_item:3 eval_item:4 eval_item:5\r\n\nhist_item:6 eval_item:7")));
  EXPECT_THAT(rows.ids, ElementsAre(2, 3, 6, -1));
  EXPECT_THAT(rows.wanted, ElementsAre(ElementsAre(4, 5), ElementsAre(7)));
  EXPECT_THAT(error_of([&] { all_of(stream_histories(options_for("hist_item:1"))); }),
              HasSubstr("rows:1: slot eval_item: the label is missing"));
}

}  // namespace
}  // namespace scoria
