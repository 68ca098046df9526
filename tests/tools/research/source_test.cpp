#include "tools/research/source.h"

#include "support/support.h"

namespace scoria::research {
namespace {

TEST(Source, SizeIgnoresCommentsSpacingAndNames) {
  EXPECT_EQ(code_size("x = f(1e-3, \"a // b\");"), 9);
  EXPECT_EQ(code_size("longer_name=f( /* why */ 1'000.5 ,'\"' ) ; // because\r\n"), 9);
  EXPECT_EQ(code_size("/* never closed"), 0);
  EXPECT_EQ(code_size("\"never closed\\"), 1);
}

TEST(Source, ADefaultIsReplacedHoweverItIsWritten) {
  const auto set = [](const char* text, bool is_small = true) {
    return with_default(text, "lr", "3", is_small).value_or("none");
  };
  EXPECT_EQ(set(R"(const Hyper<int> lr{"lr", 1 << 4, {1, 9}};)"), R"(const Hyper<int> lr{"lr", 3, {1, 9}};)");
  EXPECT_EQ(set(R"(Hyper<int> a{"a", 1}, b("lr" , f(1, 2) /* c */);)"),
            R"(Hyper<int> a{"a", 1}, b("lr" , 3 /* c */);)");
  EXPECT_EQ(set(R"(Hyper<int> lr{"lr", sized(1, 2)};)"), R"(Hyper<int> lr{"lr", sized(3, 2)};)");
  EXPECT_EQ(set(R"(Hyper<float> lr{"lr", sized(.1, .2)};)", false), R"(Hyper<float> lr{"lr", sized(.1, 3.0)};)");
  EXPECT_EQ(set(R"(Hyper<float> lr{"lr", sized(1e-3, 2e-3)};)"), R"(Hyper<float> lr{"lr", sized(3.0, 2e-3)};)");
  EXPECT_EQ(set(R"(Hyper<int> lr{"lr", sized(1, 2) * 2};)"), R"(Hyper<int> lr{"lr", 3};)");
  EXPECT_EQ(set("// Hyper<int> lr{\"lr\", 1};\nreport(\"lr\", x);"), "none");
  EXPECT_EQ(without_defaults(R"(Hyper<int> a{"a", 1 + 2};)"), without_defaults(R"(Hyper<int>  a{"a", 5};  // c)"));
  EXPECT_NE(without_defaults(R"(Hyper<int> a{"a", 1}; f(1);)"), without_defaults(R"(Hyper<int> a{"a", 1}; f(2);)"));
}

TEST(Source, RevertingDeletesNothingAndSparesAFileThatWasEdited) {
  const TemporaryDirectory folder;
  for (const char* name : {"train.cpp", "new.h", "edited.h"}) write_file(folder / name, "idea", false);
  EXPECT_THAT(revert_files(folder.path(), {{"train.cpp", "idea"}, {"new.h", "idea"}, {"edited.h", "before"}},
                           {{"train.cpp", "best"}, {"gone.h", "best"}, {"edited.h", "best"}}),
              testing::ElementsAre("edited.h"));
  for (const char* name : {"train.cpp", "gone.h"}) EXPECT_EQ(read_file(folder / name), "best");
  for (const char* name : {"new.h", "edited.h"}) EXPECT_EQ(read_file(folder / name), "idea");
}

TEST(Source, OnlyIncludedHeadersArePartOfARecipe) {
  const Files used{
      {"train.cpp", R"(#include "data.h")"}, {"data.h", R"(#include "./b.h")"}, {"b.h", R"(#include "data.h")"}};
  Files all = used;
  all["a.h"] = "";
  EXPECT_EQ(without_unused_headers(all), used);
}

}  // namespace
}  // namespace scoria::research
