#include <arrow/io/file.h>
#include <malloc.h>
#include <parquet/stream_writer.h>

#include <csignal>

#include "data/written_number.h"
#include "interop/paddlerec/columns.h"
#include "interop/paddlerec/commands.h"
#include "interop/paddlerec/distinct_values.h"
#include "interop/paddlerec/fixture.h"

namespace scoria {
namespace {

class Convert : public RecRuns {
 protected:
  // Those in Lyon buy if they pay much, and the others if they pay little.
  static bool buys(int row) { return (row % 3 == 0) == (row % 7 > 3); }
  static const char* town(int row) { return std::array{"Lyon", "São Paulo", "NA"}.at(row % 3); }
  static double price(int row) { return row % 7 + 0.25; }

  // `~` parts the cells, and `^` is the decimal mark.
  static std::string visits(int rows = 60) {
    std::string text = "user_id~town~price~visits~bought\n";
    for (int row = 0; row < rows; ++row)
      text += fmt::format("{}~{}~{}^25~{}~{}\n", row % 11, town(row), row % 7, row % 4, buys(row) ? "yes" : "no");
    return text;
  }

  static std::string written(const std::string& text, const std::string& delimiter = ",",
                             const std::string& mark = ".") {
    return replace_all(replace_all(text, "~", delimiter), "^", mark);
  }

  Json convert_file(const Path& file, paddlerec::ConvertOptions options = {}) {
    options.files = {file};
    options.out = out_ = folder_ / fmt::format("out-{}", ++conversions_);
    if (options.like.empty() && options.labels.empty()) options.labels = {"bought"};
    return Json::parse(paddlerec::convert(options).json);
  }

  Json convert(const std::string& text, const paddlerec::ConvertOptions& options = {}) {
    put(folder_ / "visits.csv", text);
    return convert_file(folder_ / "visits.csv", options);
  }

  std::string rows_written() const {
    return read_file(out_ / "train/part-0.txt") + read_file(out_ / "test/part-0.txt");
  }

  std::string error_for(const std::string& text, const paddlerec::ConvertOptions& options = {}) {
    const std::string message = error_of([&] { convert(text, options); });
    EXPECT_FALSE(std::filesystem::exists(out_));
    return message;
  }

  Path out_;
  int conversions_ = 0;
};

TEST(WrittenNumbers, HaveTheirValueUnderEachMark) {
  for (const auto& [text, with_point, with_comma] :
       std::vector<std::tuple<const char*, std::optional<double>, std::optional<double>>>{
           {"1.5", 1.5, {}},
           {"-1,5", {}, -1.5},
           {"1,234", 1234, 1.234},
           {"1.234", 1.234, 1234},
           {"0,125", {}, 0.125},
           {"1,234,567.5", 1234567.5, {}},
           {"1.234,5", {}, 1234.5},
           {"1 234", 1234, 1234},
           {"1,5e2", {}, 150},
           {"+7", 7, 7},
           {"1,2,3", {}, {}},
           {"12x", {}, {}},
           {"--1", {}, {}},
           {"", {}, {}}}) {
    EXPECT_EQ(written_number(text, '.'), with_point) << text;
    EXPECT_EQ(written_number(text, ','), with_comma) << text;
  }
}

TEST_F(Convert, ItSaysWhatItGuessedAndScalesByTheTrainingRows) {
  const Json result = convert(written(visits()));
  EXPECT_EQ(result["dense"], Json({"price", "visits"}));
  EXPECT_EQ(result["sparse"], Json({"user_id", "town", "visits"}));
  EXPECT_EQ(result["rows"], Json({{"train", 48}, {"validation", 0}, {"test", 12}}));
  convert("size,colour,bought\n1.5,red,1\n3.5,blue,0\n1.5,red,0\n3.5,red,1\n4.5,green,1\n");
  EXPECT_EQ(rows_written(),
            "click:1 dense_feature:-1 1:1\nclick:0 dense_feature:1 1:2\nclick:0 dense_feature:-1 1:1\n"
            "click:1 dense_feature:1 1:1\nclick:1 dense_feature:2 1:0\n");
  EXPECT_EQ(convert(written(visits()), {.dense = {"User_ID"}, .ignored = {"town,visits"}})["sparse"], Json::array());
}

TEST_F(Convert, HowATableWasSavedChangesNothing) {
  const std::string table = visits();
  convert(written(table));
  const std::string expected = rows_written();
  const std::string quoted = "\"" + replace_all(written(table, "\",\"", ","), "\n", "\"\n\"");
  for (const std::string& text :
       {written(table, "\t"), written(table, ";"), written(table, ";", ","), written(table, "|"), written(table, " , "),
        quoted.substr(0, quoted.size() - 1), "\xef\xbb\xbf" + replace_all(written(table), "\n", "\r\n\r\n"),
        "Visits; who \"bought, and when\nbought,,,,\n,,,,\n" + written(table), "sep=;\n" + written(table, ";", ","),
        written(replace_all(table, "user_id~town~price~visits~bought", "User_ID~ TOWN ~Price~Visits~Bought")),
        written(replace_all(table, "\n", "~\n")), written(replace_all(table, "yes", "YES")),
        replace_all(quoted.substr(0, quoted.size() - 1), "\",\"", "\" ,  \"")}) {
    convert(text);
    EXPECT_EQ(rows_written(), expected) << text.substr(0, 100);
  }
}

TEST_F(Convert, ParquetGivesTheSameRows) {
  using parquet::schema::PrimitiveNode;
  const auto field = [](const char* name, parquet::Type::type type, parquet::ConvertedType::type meaning) {
    return PrimitiveNode::Make(name, parquet::Repetition::REQUIRED, type, meaning);
  };
  const auto schema =
      parquet::schema::GroupNode::Make("schema", parquet::Repetition::REQUIRED,
                                       {field("user_id", parquet::Type::INT64, parquet::ConvertedType::INT_64),
                                        field("Town", parquet::Type::BYTE_ARRAY, parquet::ConvertedType::UTF8),
                                        field("price", parquet::Type::DOUBLE, parquet::ConvertedType::NONE),
                                        field("visits", parquet::Type::FLOAT, parquet::ConvertedType::NONE),
                                        field("bought", parquet::Type::BOOLEAN, parquet::ConvertedType::NONE)});
  {
    parquet::StreamWriter writer(
        parquet::ParquetFileWriter::Open(arrow::io::FileOutputStream::Open(folder_ / "visits").ValueOrDie(),
                                         std::static_pointer_cast<parquet::schema::GroupNode>(schema)));
    // The towns are bytes that are no text.
    for (int row = 0; row < 60; ++row)
      writer << int64_t{row % 11} << std::string(1, static_cast<char>(200 + row % 3)) << price(row)
             << static_cast<float>(row % 4) << buys(row) << parquet::EndRow;
  }
  convert(written(visits()));
  const std::string expected = rows_written();
  convert_file(folder_ / "visits");
  EXPECT_EQ(rows_written(), expected);
  EXPECT_THAT(error_for(read_file(folder_ / "visits").substr(0, 300)), HasSubstr("cannot be read as Parquet"));
}

TEST_F(Convert, ABadOrAmbiguousTableIsRefusedWithItsPlace) {
  const std::string table = written(visits());
  EXPECT_THAT(error_for(table + "1,Lyon,2.5\n"), HasSubstr("visits.csv:62: the row has 3 cells, but the header has 5"));
  EXPECT_THAT(error_for(table + "1,Lyon,2,5,1,no\n"), HasSubstr("a decimal comma too, needs quotes"));
  EXPECT_THAT(error_for(table + "1,Lyon,2.5,1,\n"), HasSubstr("visits.csv:62: column 'bought': the label is missing"));
  EXPECT_THAT(error_for(table + "1,Lyon,inf,1,no\n"),
              HasSubstr("visits.csv:62: column 'price': 'inf' is not a finite number"));
  EXPECT_THAT(error_for(table + "1,Lyon,2.5,NaN,no\n"),
              HasSubstr("visits.csv:62: column 'visits': 'NaN' is not a finite number"));
  EXPECT_THAT(error_for(table + "1,Lyon,cheap,1,no\n"),
              HasSubstr("visits.csv:62: column 'price': 'cheap' is not a number"));
  EXPECT_THAT(error_for(table + "1,Lyon,\"2,5\",1,no\n"),
              HasSubstr("visits.csv:62: column 'price': '2,5' and '0.25' have different decimal marks"));
  EXPECT_THAT(error_for(table + "1,\"Lyon,2.5,1,no\n"), HasSubstr("visits.csv:62: a quote opens here"));
  EXPECT_THAT(error_for(table, {.labels = {"bough"}}), HasSubstr("did you mean 'bought'?"));
  EXPECT_THAT(error_for(table, {.positives = {"y"}}), HasSubstr("no row has that label; column 'bought' has 'no' ("));
  EXPECT_THAT(error_for(replace_all(table, "town", "PRICE")), HasSubstr("two columns are named 'price'"));
  const std::string thousands = "size;bought\n1,234;1\n2,345;0\n7;1\n8;0\n9;1\n";
  EXPECT_THAT(error_for(thousands),
              HasSubstr("visits.csv:2: column 'size': '1,234' could have a decimal mark or a thousands separator"));
  convert(thousands, {.decimal = "comma"});
  EXPECT_THAT(rows_written(), testing::StartsWith("click:1 dense_feature:-1."));
  put(folder_ / "test.csv", replace_all(table, "yes", "yep"));
  EXPECT_THAT(error_for(table, {.test = folder_ / "test.csv"}),
              HasSubstr("the label 'yep' is neither of the training rows'"));
}

TEST_F(Convert, APointBeforeThreeDigitsIsReadByItsFileOrRefused) {
  const auto with_other = [](const std::string& other) {
    return "size~other~bought\n1.000~" + other + "~1\n3.000~" + other + "~0\n1.000~2~0\n3.000~2~1\n500~2~0\n";
  };
  const auto last_size = [&] { return split(read_file(out_ / "test/part-0.txt"), ' ').at(1); };
  convert(written(with_other("7")));
  EXPECT_EQ(last_size(), "dense_feature:498");
  for (const std::string& text : {written(with_other("7"), ";"), written(with_other("\"3,7\""))})
    EXPECT_THAT(error_for(text), HasSubstr("'1.000' could have a decimal mark or a thousands separator"));
  convert(written(with_other("3,7"), ";"));
  EXPECT_EQ(last_size(), "dense_feature:-1.5");
  convert("other;size\n2;4.000\n", {.like = out_});
  EXPECT_THAT(read_file(out_ / "part-0.txt"), testing::StartsWith("dense_feature:2 "));
}

TEST_F(Convert, QuotesHoldLineBreaksButSwallowNoRows) {
  EXPECT_EQ(convert(replace_all(replace_all(written(visits()), "price", "\"unit\nprice\""), "Lyon",
                                "\"Lyon,\nFrance\""))["dense"],
            Json({"unit price", "visits"}));
  EXPECT_THAT(error_for(written(visits() + "1~\"Lyon~1^5~1~no\n2~Metz~1^5~1~no\n3~12\"~1^5~1~no\n", "\t")),
              HasSubstr("visits.csv:62: a quote opens here and closes in line 64"));
}

TEST_F(Convert, LabelsInAPatternAreStillSplitFairly) {
  std::string text = "spent per customer,bought\n";
  for (int row = 0; row < 400; ++row) text += fmt::format("{},{:d}\n", 7 * row, row % 5 == 4);
  EXPECT_EQ(convert(text)["dense"], Json({"spent per customer"}));
  for (const char* share : {"train", "test"})
    EXPECT_THAT(read_file(out_ / share / "part-0.txt"), AllOf(HasSubstr("click:0"), HasSubstr("click:1")));
}

TEST_F(Convert, AMissingNumberIsMarkedAndNotTakenForZero) {
  convert("size,bought\n10.5,1\n12.5,0\n,0\nn/a,1\n0,1\n");
  EXPECT_EQ(rows_written(),
            "click:1 dense_feature:-1 1:2\nclick:0 dense_feature:1 1:2\nclick:0 dense_feature:0 1:1\n"
            "click:1 dense_feature:0 1:1\nclick:1 dense_feature:-11.5 1:2\n");
}

TEST_F(Convert, AnEncodingWithNoColumnsIsRefusedAsDamaged) {
  convert(written(visits()));
  const Path earlier = out_;
  Json encoding = Json::parse(read_file(earlier / "columns.json"));
  encoding["columns"] = Json::array();
  put(earlier / "columns.json", encoding.dump());
  EXPECT_THAT(error_for(written(visits()), {.like = earlier}), HasSubstr("columns.json: damaged"));
}

TEST_F(Convert, AmountsNeverBecomeTextUnasked) {
  const std::string with_unit = replace_all(written(visits()), ".25", ".25 €");
  EXPECT_THAT(error_for(with_unit), HasSubstr("visits.csv:2: column 'price': '0.25 €' has a unit"));
  EXPECT_EQ(convert(with_unit, {.sparse = {"price"}})["dense"], Json({"visits"}));
  std::string text = "price,children,bought\n";
  for (int row = 0; row < 60; ++row)
    text += fmt::format("{},{},{}\n", row % 3 > 0 ? "unknown" : std::to_string(37 * row),
                        std::array{"0", "1", "2", "3+"}.at(row % 4), row % 2);
  EXPECT_THAT(error_for(text), HasSubstr("visits.csv:3: column 'price': 'unknown' is not a number"));
  const Json result = convert(text, {.missing = {"unknown"}});
  EXPECT_EQ(result["dense"], Json({"price"}));
  EXPECT_EQ(result["sparse"], Json({"children"}));
}

TEST_F(Convert, IdsAndCodesAreText) {
  for (const auto& [name, first, second] :
       std::vector<std::array<const char*, 3>>{{"banner", "1700000000000000004", "1700000000000000005"},
                                               {"banner", "-1700000000000000004", "-1700000000000000005"},
                                               {"branch", "007", "7"},
                                               {"diagnosis_code", "250.1", "250.10"},
                                               {"shopId", "12E3", "12000"},
                                               {"diagnosis", "E11.9", "E11.90"}}) {
    convert(fmt::format("{0},bought\n{1},1\n{2},0\n{1},1\n{2},0\n{2},0\n", name, first, second));
    EXPECT_EQ(rows_written(), "click:1 1:1\nclick:0 1:2\nclick:1 1:1\nclick:0 1:2\nclick:0 1:2\n") << first;
  }
  convert("user,bought\n5,1\n6,0\n5,1\n6,0\n6.0,0\n");
  EXPECT_EQ(read_file(out_ / "test/part-0.txt"), "click:0 1:2\n");
}

TEST_F(Convert, ColumnsNameATableWithNoHeader) {
  const std::string table = visits(), rows = table.substr(table.find('\n') + 1);
  const paddlerec::ConvertOptions named{.columns = "user_id,Town,price,visits,bought"};
  convert(written(table));
  const std::string expected = rows_written();
  for (const std::string& text : {written(rows), written(rows, "\t"), written(rows, ";", ","), written(table),
                                  written(replace_all(rows, "\n", "~\n"))}) {
    convert(text, named);
    EXPECT_EQ(rows_written(), expected) << text.substr(0, 100);
  }
  EXPECT_THAT(error_for(written(rows), {.columns = "a,bought"}),
              HasSubstr("visits.csv:1: the first row has 5 cells, but --columns names 2"));
  EXPECT_THAT(error_for("7,Lyon,0\n8,Metz,1\n9,Lyon,1\n5,Metz,0\n", {.labels = {"1"}}),
              HasSubstr("seems to have no header"));
}

TEST_F(Convert, LinesAreCountedThroughQuotesBlankLinesAndBlocks) {
  const std::string table = replace_all(written(visits(6000)), "Lyon", "\"Ly\n\non\"");
  EXPECT_EQ(convert(table + "\n,\n")["rows"]["test"], 1200);
  EXPECT_THAT(error_for(table + "\n,\n1,Metz\n"), HasSubstr("visits.csv:10004: the row has 2 cells"));
}

TEST_F(Convert, AnotherEncodingIsReadOnlyIfItIsNamed) {
  put(folder_ / "old.csv", replace_all(written(visits()), "ã", "\xe3"));
  const std::string words = "convert old.csv --label bought --out data";
  EXPECT_THAT(refusal(rec(words)), AllOf(HasSubstr("old.csv:3: "), HasSubstr("--encoding")));
  result_of(rec(words + " --encoding windows-1252"));
  EXPECT_THAT(read_file(folder_ / "data/columns.json"), HasSubstr("São Paulo"));
}

TEST_F(Convert, ItCanBeRunAgainAfterAnInterruptionAndOverwritesOnlyItsFiles) {
  const std::string words = "convert visits.csv --label bought --out data";
  for (const int signal : {SIGTERM, SIGKILL}) {
    put(folder_ / "visits.csv", written(visits(200000)));
    Process process(rec(words), 60);
    ASSERT_TRUE(eventually([&] { return std::filesystem::exists(folder_ / "data"); }));
    process.send_signal(signal);
    ASSERT_FALSE(process.wait().succeeded());
    EXPECT_EQ(std::filesystem::exists(folder_ / "data"), signal == SIGKILL);
  }
  // As if the kill had come while the files were moved into place.
  put(folder_ / "data/.scoria-convert/publishing", "");
  put(folder_ / "data/validation/part-0.txt", "half");
  put(folder_ / "visits.csv", written(visits()));
  result_of(rec(words));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_ / "data"), {}), 4);
  put(folder_ / "data/notes", "mine");
  put(folder_ / "visits.csv", written(visits(100)));
  result_of(rec(words + " --overwrite"));
  EXPECT_EQ(lines_of("data/test/part-0.txt").size(), 20);
  EXPECT_EQ(read_file(folder_ / "data/notes"), "mine");
  EXPECT_THAT(refusal(rec(words + " --overwrite --test data/test/part-0.txt")), HasSubstr("reads that file"));
}

TEST(DistinctValues, AreBoundedClosely) {
  paddlerec::DistinctValues few, unique, with_common_one;
  for (int i = 0; i < 100000; ++i) {
    few.add(std::to_string(i % 3000));
    unique.add(std::to_string(i));
    with_common_one.add(i % 100 == 0 ? "none" : std::to_string(i));
  }
  EXPECT_EQ(few.at_least(), 3000);
  EXPECT_THAT(unique.at_least(), AllOf(testing::Gt(85000), testing::Le(100000)));
  EXPECT_FALSE(unique.has_repeats());
  EXPECT_TRUE(with_common_one.has_repeats());
}

TEST_F(Convert, ItsMemoryDoesNotGrowWithTheRows) {
  if (kIsSanitized) GTEST_SKIP() << "a sanitizer holds on to what is freed";
  // Its allocations alone, which its libraries do not blur.
  const auto growth = [&](int rows) {
    std::string text = "bytes,request,bought\n";
    for (int row = 0; row < rows; ++row) text += fmt::format("{},r{},{}\n", 7 * row, row, row % 2);
    put(folder_ / "visits.csv", text);
    const paddlerec::CellReader::Options reading;
    const paddlerec::CellReader reader(open_table(folder_ / "visits.csv", "bought"), reading);
    const auto in_use = [] { return int64_t{::mallinfo().uordblks} + ::mallinfo().hblkhd; };
    const int64_t before = in_use();
    int64_t most = before;
    paddlerec::guess_columns({"bytes", "request"}, {}, [&](const paddlerec::RowVisit& visit) {
      reader.table().for_each_row([&](std::span<const std::string_view> cells, int64_t line) {
        visit(std::array<paddlerec::Cell, 2>{{{reader, 0, cells[0], line}, {reader, 1, cells[1], line}}});
        if (line % 1000 == 0) most = std::max(most, in_use());
      });
    });
    return most - before;
  };
  // Keeping each value would take some 200 bytes a row.
  EXPECT_LT(growth(200000) - growth(100000), 100000 * 20);
}

TEST_F(Convert, ItsConfigLearnsAndScoresLaterRows) {
  put(folder_ / "visits.csv", written(visits(3000)));
  put(folder_ / "test.tsv", "Bought\tprice\ttown\tvisits\tuser_id\nyes\t6,25\tLyon\t1\t3\nno\t6,25\tNA\t1\t3\n");
  EXPECT_EQ(result_of(rec("convert visits.csv --label bought --test test.tsv --out data"))["rows"]["test"], 2);
  EXPECT_THAT(refusal(rec("convert visits.csv --label bought --out data")), HasSubstr("it exists and is not empty"));
  EXPECT_THAT(attempt(rec("train -m data/config.yaml")).errors,
              AllOf(HasSubstr("stopped early"), Not(HasSubstr("warning"))));
  EXPECT_EQ(result_of(rec("infer -m data/config.yaml --predictions test.txt"))["epochs"][0]["auc"], 1);
  put(folder_ / "new.csv", "user_id,town,price,visits\n3,Lyon,6.25,1\n3,NA,6.25,1\n");
  EXPECT_EQ(result_of(rec("convert new.csv --like data --out new"))["has_labels"], false);
  result_of(
      rec("infer -m data/config.yaml --predictions new.txt -o runner.test_data_dir=new runner.infer_labels=False"));
  EXPECT_EQ(lines_of("new.txt"), lines_of("test.txt"));
}

}  // namespace
}  // namespace scoria
