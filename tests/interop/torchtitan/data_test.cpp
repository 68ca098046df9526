// The order and the mix of a job's rows.
#include <set>

#include "data/row_mix.h"
#include "interop/torchtitan/fixture.h"

namespace scoria {
namespace {

using testing::HasSubstr;
using Row = std::vector<int32_t>;

class JobData : public JobRuns {
 protected:
  static std::vector<Row> rows_of(const RowMix& mix, int64_t first, int64_t count, int64_t length) {
    std::vector<Row> rows(count, Row(length));
    for (int64_t i = 0; i < count; ++i) mix.read((first + i) * length, rows[i]);
    return rows;
  }
};

TEST_F(JobData, EachShuffledPassHasEveryRowOnceInAnOrderOfItsOwn) {
  const Corpus corpus(folder_ / "data");
  const TokenStream stream(corpus.train(), framing_of(corpus.tokenizer()));
  for (const int64_t length : {stream.tokens(), stream.tokens() / 5, int64_t{33}}) {
    const int64_t count = ceil_div(stream.tokens(), length);
    const std::vector<Row> plain = rows_of(RowMix({{stream}}), 0, count, length);
    std::set<std::vector<Row>> orders{plain};
    for (const auto& [seed, pass] : {std::pair{1, 0}, {1, 1}, {2, 0}}) {
      const std::vector<Row> rows = rows_of(RowMix({{stream}}, seed), pass * count, count, length);
      EXPECT_EQ(std::multiset(rows.begin(), rows.end()), std::multiset(plain.begin(), plain.end()));
      orders.insert(rows);
    }
    if (length == 33) EXPECT_EQ(orders.size(), 4);
  }
}

TEST_F(JobData, AMixKeepsItsWeightsInEveryStretchAndSkipsNothing) {
  const Corpus corpus(folder_ / "data");
  // Their framing sets the streams' rows apart.
  const std::vector<RowMix::Source> sources{{{corpus.train(), {1, kNoToken}}, 0.5},
                                            {{corpus.validation(), {2, 3}}, 3},
                                            {{corpus.train(), {kNoToken, 4}}, 1.5}};
  std::array<int64_t, 3> taken{};
  for (int count = 1; const Row& row : rows_of(RowMix(sources), 0, 200, 40)) {
    const auto is_next = [&](const RowMix::Source& source) {
      return row == rows_of(RowMix({source}), taken.at(&source - sources.data()), 1, 40)[0];
    };
    ++taken.at(std::ranges::find_if(sources, is_next) - sources.begin());
    for (size_t i = 0; i < 3; ++i) EXPECT_NEAR(taken.at(i), count * sources[i].weight / 5, 2);
    ++count;
  }
}

TEST_F(JobData, AShuffledMixResumesUnderAnotherLayoutButNotWithOtherWeights) {
  std::string other;
  for (int day = 0; day < 200; ++day) other += fmt::format("Day {}: salt marsh, and the grey sea beyond it.\n\n", day);
  write_file(folder_ / "other.txt", other, false);
  const auto mixed = [&](const std::string& run, int ranks, const char* weight, const std::string& more) {
    return job(run, ranks,
               fmt::format("--checkpoint.enable --training.shuffle --training.dataset_path= "
                           "--training.dataset_mix {}=2,{}={} {}",
                           (folder_ / "data").string(), (folder_ / "other.txt").string(), weight, more));
  };
  const Json whole = result_of(mixed("whole", 1, "1", "--steps 4 --lr_scheduler.total_steps 4"));
  result_of(mixed("parts", 1, "1", "--steps 2 --lr_scheduler.total_steps 4"));
  EXPECT_THAT(run_process(mixed("parts", 1, "3", "--steps 4"), 300).errors, HasSubstr("in another order or mix"));
  EXPECT_THAT(result_of(mixed("parts", 2, "1", "--steps 4"))["losses"], IsWithin(1e-5, whole["losses"]));
  EXPECT_THAT(run_process(mixed("bad", 1, "-1", ""), 300).errors, HasSubstr("is not PATH=WEIGHT"));
}

}  // namespace
}  // namespace scoria
