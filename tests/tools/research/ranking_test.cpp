#include "base/text.h"
#include "tools/research/fixture.h"

namespace scoria {
namespace {

using testing::HasSubstr;

constexpr const char* kModel = R"(#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;
const Hyper<int> width{"sparse_feature_dim", 4, {2, 16}};
Scores forward(Scope s, const Batch& batch) {
  const Tensor fields = Embedding(s / "embedding", batch.columns.ids, width, {normal(0, 0.1)})(batch.ids);
  const Tensor logits = linear(s / "out", fields.flatten(1), 1);
  return with_logits(logits, batch);
}
SCORIA_REC_MODEL(.rank = forward);
)";

TEST_F(Research, ARankingModelIsJudgedOnValidationRowsAndCannotReadTheirLabels) {
  std::string table = "user,item,click\n";
  for (int row = 0; row < 1300; ++row)
    table += fmt::format("u{},i{},{:d}\n", row % 13, row / 13 % 10, row % 13 % 2 == row / 13 % 2);
  put(folder_ / "table.csv", table);
  json_of(command({"rec", "convert", folder_ / "table.csv", "--label", "click", "--out", folder_ / "table"}));
  const Path config = folder_ / "table/config.yaml";
  put(folder_ / "table/mine.cpp", kModel);
  put(config, replace_all(replace_all(read_file(config), "tabular", (folder_ / "table/mine.cpp").string()),
                          "epochs: 50", "epochs: 4"));
  json_of(command({"research", "init", root(), "--config", config, "--threads", "1"}));
  EXPECT_THAT(read_file(root() / "program.md"), testing::AllOf(HasSubstr("1-auc"), testing::Not(HasSubstr("{{"))));

  EXPECT_EQ(verdict(try_edit({"flatten(1), 1);", "flatten(1), 1) + pairwise_sum(fields);"})), "keep gain");
  const Json cheat = try_edit({"with_logits(logits,", "with_logits(logits + batch.labels,"}, 1);
  EXPECT_THAT(cheat.dump(), HasSubstr("depend on the labels"));
  const Json report = json_of(research({"report", "--final"}));
  EXPECT_LT(report.at("hidden").at("change"), -0.2);

  append_to_file(folder_ / "table/validation/part-0.txt", "click:1 1:1 2:14\n");
  edit({"normal(0, 0.1)", "normal(0, 0.2)"});
  EXPECT_THAT(run_process(research({"try", "-m", "Wider"}), 120).errors, HasSubstr("config.yaml"));
}

}  // namespace
}  // namespace scoria
