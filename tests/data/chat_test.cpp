#include "data/chat_rows.h"
#include "data/parquet_file.h"
#include "support/programs.h"

namespace scoria {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kTurns =
    "{% for m in messages %}<|open|>{{ m.role }}\n{{ m.content }}<|close|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|open|>assistant\n{% endif %}";

class Chat : public testing::Test {
 protected:
  static Tokenizer tokenizer(const std::string& jinja = kTurns) {
    return with_template(Tokenizer::load(source_directory() / "tests/interop/torchtitan/llama/model"), jinja);
  }

  // The runs of tokens that are learnt.
  static std::vector<std::string> learnt(const std::string& row, const std::string& jinja = kTurns) {
    const Tokenizer own = tokenizer(jinja);
    const auto [ids, is_learnt] = ChatTemplate(own).sample(conversation_in(parse_json(row)), 1000);
    std::vector<std::string> runs;
    for (size_t i = 1; i < ids.size(); ++i) {
      if (is_learnt[i] && !is_learnt[i - 1]) runs.emplace_back();
      if (is_learnt[i]) runs.back() += ids[i] == own.vocabulary().eos ? "$" : own.decode({&ids[i], 1});
    }
    return runs;
  }

  ChatRows rows_of(const std::string& name, const std::string& text, int64_t length = 80) const {
    if (!text.empty()) write_file(folder_ / name, text, false);
    return ChatRows({folder_ / name}, tokenizer(), {length});
  }

  const std::string two_ = R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "by"},
                              {"role": "user", "content": "by"}, {"role": "assistant", "content": "the tide"}]})";
  TemporaryDirectory folder_;
};

TEST_F(Chat, OnlyTheAssistantsTurnsAndTheirEndsAreLearnt) {
  EXPECT_THAT(learnt(two_), ElementsAre("by$", "the tide$"));
  // One whose last turn has an opening and an end of its own.
  EXPECT_THAT(learnt(two_,
                     "{% for m in messages %}{{ m.role }}:{{ '!' if loop.last and m.role != 'user' }}{{ m.content }}"
                     "{{ '<|open|>' if loop.last and m.role != 'user' else '<|close|>' }}{% endfor %}"
                     "{{ 'assistant:!' if add_generation_prompt }}"),
              ElementsAre("by$", "the tide"));
  EXPECT_THAT(learnt(two_,
                     "{% for m in messages %}{{ m.role }}:{% if loop.index == 2 %}{% generation %}{{ m.content }}"
                     "{% endgeneration %}{% endif %}<|close|>{% endfor %}"),
              ElementsAre("by"));
  EXPECT_THAT(learnt(two_, "{% for m in messages %}{{ m.role }}:{{ m.content }}\n{% endfor %}").back(),
              testing::EndsWith("the tide$"));
}

TEST_F(Chat, EachUsualLayoutOfARowReadsAlike) {
  const std::string messages = R"([{"role": "user", "content": "why"}, {"role": "assistant", "content": "42"}])";
  const std::string expected = rows_of("a.jsonl", R"({"messages": )" + messages + "}").digest();
  for (const char* text :
       {R"([{"question": "why", "answer": 42}])", "\xef\xbb\xbf{\"prompt\": \"why\", \"completion\": \"42\"}\r\n",
        R"({"instruction": "why", "input": "", "output": "42"})",
        R"({"conversations": [{"from": "human", "value": "why"}, {"from": "gpt", "value": "42"}]})"})
    EXPECT_EQ(rows_of("b.json", text).digest(), expected) << text;
  write_parquet(folder_ / "c.parquet", "messages", {{messages}});
  EXPECT_EQ(rows_of("c.parquet", "").digest(), expected);
}

TEST_F(Chat, SamplesArePackedWholeAndWhatIsLeftOutIsCounted) {
  std::string text = R"({"prompt": "alone"})"
                     "\n";
  for (const int words : {1, 20, 300, 2, 20})
    text += to_text({{"prompt", "a"}, {"answer", std::string(words, 'x')}}) + "\n";
  const ChatRows rows = rows_of("a.jsonl", text);
  EXPECT_THAT(rows.remarks(), ElementsAre(HasSubstr("4 conversations in 2 rows of 80; 47 of"),
                                          HasSubstr("1 of 6 conversations, for being longer"),
                                          HasSubstr("1 of 6 conversations, for having no")));
  for (const int64_t number : {0, 1}) {
    const ChatRows::Row row = rows.row(number);
    EXPECT_EQ(std::ranges::count_if(row.targets, [](int32_t id) { return id >= 0; }), rows.targets_in(number));
    for (size_t i = 0; i + 1 < row.tokens.size(); ++i)
      EXPECT_TRUE(row.targets[i] < 0 || row.starts[i + 1] == 1 || row.targets[i] == row.tokens[i + 1]);
  }
  EXPECT_EQ(rows.row(2).tokens, rows.row(0).tokens);
  EXPECT_THAT(error_of([&] { rows_of("a.jsonl", text, 8); }), HasSubstr("for being longer than the context of 8"));
}

TEST_F(Chat, ABadRowIsRefusedWithItsLine) {
  const std::string good = R"({"prompt": "a", "answer": "b"})"
                           "\n";
  for (const auto& [row, cause] :
       {std::pair{R"({"messages": [{"role": "user"}]})", "has no content"},
        {R"({"messages": [{"role": "asistant", "content": "a"}]})", "did you mean 'assistant'"},
        {R"({"messages": "hello"})", "must be a list"},
        {R"({"ask": 1, "say": 2})", "its keys are: ask, say"},
        {R"({"prompt": )", "not valid JSON"}})
    EXPECT_THAT(error_of([&] { rows_of("a.jsonl", good + row); }),
                testing::AllOf(HasSubstr("a.jsonl:2: "), HasSubstr(cause)));
  EXPECT_THAT(error_of([&] { ChatTemplate(tokenizer("")); }), HasSubstr("has no chat template"));
}

}  // namespace
}  // namespace scoria
