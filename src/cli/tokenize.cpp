#include <fmt/ranges.h>

#include "cli/common.h"
#include "data/chat.h"
#include "data/prepare.h"
#include "data/records.h"
#include "data/text_reader.h"
#include "data/unicode.h"
#include "interop/huggingface/hub.h"

namespace scoria::cli {
namespace {

class Tokenize final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("file", file_, "A text file");
    flags.option("--tokenizer", tokenizer_,
                 "A model's folder or id, a tokenizer.json, or a tiktoken or SentencePiece file");
    flags.option("--pattern", pattern_, "How text is split for a tiktoken file");
    flags.option("--data", data_, "A corpus whose tokenizer to use (default: as for train)");
    flags.flag("--chat", is_chat_, "Show the file's conversations as fine-tuning sees them, with what is learnt in «»");
    flags.option("--template", template_, "With --chat, a file of Jinja in place of the model's template");
    flags.encoding();
    flags.example("tokenize page.txt --data corpus");
  }

  Outcome produce() override {
    if (!tokenizer_.empty() && !data_.empty()) refuse("give --tokenizer or --data, not both");
    if (tokenizer_.empty() && !pattern_.empty()) refuse("--pattern goes with --tokenizer");
    if (!is_chat_ && !template_.empty()) refuse("--template goes with --chat");
    const std::string text = is_chat_ ? "" : read_text(file_, kLongestDocument, LineEnds::as_saved, TextKind::data);
    const Tokenizer tokenizer =
        !tokenizer_.empty()
            ? Tokenizer::load(huggingface::model_place(tokenizer_, huggingface::Fetching::tokenizer), pattern_)
            : Corpus(data_.empty() ? default_corpus() : Path(data_)).tokenizer();
    if (is_chat_) return conversations(template_.empty() ? tokenizer : with_template(tokenizer, read_text(template_)));
    const std::vector<int32_t> ids = tokenizer.encode(text);
    return {fmt::format("{}\n", fmt::join(ids, " ")), fmt::format("{{\"ids\":[{}]}}", fmt::join(ids, ","))};
  }

  Outcome conversations(const Tokenizer& tokenizer) const {
    const std::map<int32_t, std::string>& specials = tokenizer.vocabulary().special_names;
    ChatTemplate chat(tokenizer);
    Json samples = Json::array();
    std::string text;
    for_each_record(file_, [&](const Json& record) {
      const auto [ids, is_learnt] = chat.sample(conversation_in(record), INT64_MAX);
      samples.push_back({{"ids", ids}, {"learnt", is_learnt}});
      for (size_t i = 0; i < ids.size(); ++i) {
        if (is_learnt[i] && !is_learnt[i - 1]) text += "«";
        text += specials.contains(ids[i]) ? specials.at(ids[i]) : tokenizer.decode({&ids[i], 1});
        if (is_learnt[i] && (i + 1 == ids.size() || !is_learnt[i + 1])) text += "»";
      }
      text += "\n";
      return true;
    });
    return {repair_utf8(text), to_text({{"samples", samples}})};
  }

  std::string file_, tokenizer_, pattern_, data_, template_;
  bool is_chat_ = false;
};

}  // namespace

std::unique_ptr<CliCommand> tokenize_command() { return std::make_unique<Tokenize>(); }

}  // namespace scoria::cli
