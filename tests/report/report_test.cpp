#include <cmath>
#include <set>

#include "report/escape.h"
#include "report/plot.h"
#include "report/prometheus.h"
#include "report/secrets.h"
#include "report/table.h"
#include "support/support.h"

namespace scoria {
namespace {

using testing::EndsWith;

TEST(Secrets, AreMaskedWhereverTheyLie) {
  const Secrets::Variables given{{"API_KEY", "first line\nsecond line"},
                                 {"PROXY", "http://me:p@ssword@host"},
                                 {"MAX_TOKENS", "1000000"},
                                 {"FLAG", "1"}};
  const std::string text = "second line, p@ssword, 1000000, 1, ftp://a:b@c, http://host:80/x@y";
  EXPECT_EQ(Secrets::credentials(given).masked(text),
            "***********, ********, 1000000, 1, ftp://a:*@c, http://host:80/x@y");
  EXPECT_THAT(Secrets::all_of(given).masked(text), testing::HasSubstr(", *******, 1, "));
  // Across the pieces in which a file is read.
  const TemporaryDirectory folder;
  std::string log;
  while (log.size() < 1 << 20) log += "first line;";
  write_file(folder / "log", log, false);
  Secrets::credentials(given).mask_file(folder / "log");
  EXPECT_EQ(read_file(folder / "log").find_first_not_of("*;"), std::string::npos);
  EXPECT_EQ(file_size(folder / "log"), log.size());
}

TEST(Secrets, AreFoundWhenShortEncodedOrGivenAsFlags) {
  const Secrets secrets = Secrets::credentials({{"DB_PASSWORD", "root"}, {"HF_TOKEN", "a\"b/c dé"}})
                              .with_flags({"--api-key", "abcdefg", "--password=1234", "--steps", "1000000"});
  EXPECT_EQ(secrets.masked("root chroot 1234 51234 abcdefg 1000000"), "**** chroot **** 51234 ******* 1000000");
  EXPECT_EQ(secrets.masked(R"(a\"b/c d\u00e9 a%22b%2Fc%20d%C3%A9)"), "************** *******************");
  // abcdefg alone, and after "u:" and "use:".
  EXPECT_EQ(secrets.masked("YWJjZGVmZw== dTphYmNkZWZn dXNlOmFiY2RlZmc="), "*********w== dTp********* dXNlOm********c=");
}

TEST(Escape, TerminalSequencesAndBadBytesAreMadeHarmless) {
  EXPECT_EQ(printable("\x1b[1;31mred\x1b[0m\r\nb\rc\td"), "red\nb\nc\td");
  EXPECT_EQ(printable(std::string("a\0b\xff\x1b]c\xef\xbf\xbf", 10)), "a\uFFFDb\uFFFD\uFFFD]c\uFFFD");
  EXPECT_EQ(printable("cut \x1b["), "cut ");
  EXPECT_EQ(one_line("a\n::error::b"), "a ::error::b");
}

TEST(Escape, MarkupStaysText) {
  EXPECT_EQ(xml_text("<a b=\"c\">&']]>"), "&#60;a b=&#34;c&#34;&#62;&#38;&#39;]]&#62;");
  EXPECT_EQ(markdown_text("a|b\n[c](d) <i> `e` @f"), "a\\|b \\[c\\](d) &#60;i&#62; \\`e\\` \\@f");
  EXPECT_EQ(markdown_block("a\n````\nb"), "`````text\na\n````\nb\n`````\n");
}

TEST(Escape, ACellIsNoFormula) {
  for (const std::string text : {"=1+1", "+1", "-1", "@a", "\"a"}) EXPECT_EQ(cell_text("\t " + text), "'" + text);
  EXPECT_EQ(cell_text("a = \"b\"\tc\u2028d"), "a = \"b\" c d");
}

TEST(Plots, ScalePointsToTheFrameAndPinThoseBeyondIt) {
  const Series dots{"<a>", Series::Form::dots, Tone::good, {{0, 1, "low"}, {5, 2, "<b>"}, {10, NAN, "none"}}};
  const std::string html = Plot{"t", "x", "y", true, std::nullopt, {dots}}.html();
  EXPECT_THAT(
      html, testing::AllOf(testing::HasSubstr(R"(cx="86.9" cy="287.3")"), testing::HasSubstr(R"(cx="348.0" cy="20.7")"),
                           testing::HasSubstr(R"(hollow" cx="609.1" cy="15.0")"), testing::HasSubstr(">1.4</text>")));
  for (const char* unwanted : {"nan", "<a>", "<b>"}) EXPECT_EQ(html.find(unwanted), std::string::npos) << unwanted;
  EXPECT_EQ(Plot{}.html().find("nan"), std::string::npos);
}

TEST(Plots, HaveFewTicksHoweverLargeTheValues) {
  for (const double value : {1e20, 1e308, 1e-320}) {
    const Series dots{"a", Series::Form::dots, Tone::good, {{value, value, ""}, {value, -value, ""}}};
    EXPECT_LT((Plot{"t", "x", "y", true, std::nullopt, {dots}}.html().size()), 20000) << value;
  }
}

TEST(Escape, AShellReadsAWordBackWhole) {
  for (const std::string word : {"plain", "", "a b", "it's", "$(exit 1)", "\"\\\n*"})
    EXPECT_EQ(run_process({{"sh", "-c", "printf '[%s]' " + shell_word(word)}}, 60).output, "[" + word + "]");
}

TEST(Escape, FileNamesAreShortDistinctAndInOneFolder) {
  const std::vector<std::string> texts{
      "a/b", "a_b", "a b", "..", ".", "", "-rf", "日本", "中国", std::string(300, 'x'), std::string(301, 'x')};
  std::set<std::string> names;
  for (const std::string& text : texts) names.insert(file_name_for(text));
  EXPECT_EQ(names.size(), texts.size());
  for (const std::string& name : names) EXPECT_THAT(name, testing::MatchesRegex("[A-Za-z0-9_][A-Za-z0-9_.+-]{0,99}"));
}

TEST(Table, HasThreeForms) {
  const Table table{{"Name", "N"}, {{"é|<b>", "1"}, {"x", ""}}};
  EXPECT_EQ(table.text(), "Name   N\né|<b>  1\nx\n");
  EXPECT_EQ(table.markdown(), "| Name | N |\n| --- | --- |\n| é\\|&#60;b&#62; | 1 |\n| x |  |\n");
  EXPECT_THAT(table.html(), testing::HasSubstr("<tr><td>é|&#60;b&#62;</td><td>1</td></tr>"));
}

TEST(Metrics, LabelsAreEscapedAndASeriesStandsOnce) {
  Metrics metrics;
  for (int i = 0; i < 2; ++i) metrics.add("m", "Help", {{"name", "a\"b\\\nc"}}, 1.5);
  EXPECT_THAT(metrics.text(), EndsWith("# TYPE m gauge\nm{name=\"a\\\"b\\\\ c\"} 3\n"));
}

}  // namespace
}  // namespace scoria
