#include <fmt/ranges.h>

#include "cli/common.h"
#include "data/prepare.h"
#include "data/text_reader.h"

namespace scoria::cli {
namespace {

class Tokenize final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("file", file_, "A text file");
    flags.option("--tokenizer", tokenizer_, "A model's folder, a tokenizer.json, or a tiktoken or SentencePiece file");
    flags.option("--pattern", pattern_, "How text is split for a tiktoken file");
    flags.option("--data", data_, "A corpus whose tokenizer to use (default: as for train)");
    flags.encoding();
    flags.example("tokenize page.txt --data corpus");
  }

  Outcome produce() override {
    if (!tokenizer_.empty() && !data_.empty()) refuse("give --tokenizer or --data, not both");
    if (tokenizer_.empty() && !pattern_.empty()) refuse("--pattern goes with --tokenizer");
    const std::string text = read_text(file_, kLongestDocument, LineEnds::as_saved, TextKind::data);
    const Tokenizer tokenizer = !tokenizer_.empty()
                                    ? Tokenizer::load(tokenizer_, pattern_)
                                    : Corpus(data_.empty() ? default_corpus() : Path(data_)).tokenizer();
    const std::vector<int32_t> ids = tokenizer.encode(text);
    return {fmt::format("{}\n", fmt::join(ids, " ")), fmt::format("{{\"ids\":[{}]}}", fmt::join(ids, ","))};
  }

  std::string file_, tokenizer_, pattern_, data_;
};

}  // namespace

std::unique_ptr<CliCommand> tokenize_command() { return std::make_unique<Tokenize>(); }

}  // namespace scoria::cli
