#include "data/prepare.h"

#include "base/environment.h"
#include "base/json.h"
#include "base/outputs.h"
#include "base/text.h"
#include "cli/common.h"
#include "data/download.h"

namespace scoria::cli {
namespace {

class Prepare final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("paths", paths_,
                 "Files or folders of Parquet, JSON, JSON Lines, text or Markdown (default: download ClimbMix)");
    flags.option("--out", out_, "The corpus folder (default: the one that train uses without --data)");
    flags.flag("--starter", starter_, "Use the starter text that comes with the program");
    flags.option("--val", validation_,
                 "Files or folders for validation (default: a folder's own split, or one document in twenty)");
    flags.option("--text-column", options_.text_column, "The column or key that holds the text (default: text)");
    flags.option("--document-bytes", options_.document_bytes,
                 "Plain text is cut into documents of this size (default: 2000)");
    flags.option("--vocab-size", vocab_size_, "Of the tokenizer to train (default: 8192)");
    flags.option("--tokenizer", tokenizer_,
                 "A model's folder, a tokenizer.json, or a tiktoken or SentencePiece file, in place of training one");
    flags.option("--pattern", options_.pattern, "How text is split, for a trained tokenizer or a tiktoken file");
    flags.option("--bos-token", options_.bos_token, "The token that begins each document");
    flags.option("--num-shards", shards_, "ClimbMix shards to train on; -1 for all (default: 10)");
    flags.option("--download-workers", workers_, "Shards fetched at once (default: 8)");
    declare_threads(flags, threads_);
    flags.encoding();
    flags.overwrite();
    flags.example("prepare my-texts/ --out corpus");
  }

  std::vector<Path> inputs() const {
    if (starter_ && !paths_.empty()) refuse("give --starter or paths, not both");
    if (shards_ && (starter_ || !paths_.empty()))
      refuse("--num-shards is for the ClimbMix download; leave it out, or give no path");
    if (starter_) return {starter_text()};
    if (!paths_.empty()) return {paths_.begin(), paths_.end()};
    if (shards_ != -1) check_range("--num-shards", shards_, 1, kValidationShard);
    check_range("--download-workers", workers_, 1, 256);
    const auto home = environment_variable("HOME");
    return download_shards({static_cast<int>(shards_.value_or(10)), static_cast<int>(workers_), hub_endpoint(),
                            scoria_home() / "climbmix", home ? Path(*home) / ".cache/autoresearch/data" : Path()});
  }

  Outcome produce() override {
    if (vocab_size_ && !tokenizer_.empty()) refuse("give --vocab-size or --tokenizer, not both");
    check_range("--vocab-size", vocab_size_, 256 + kReservedTokens, 1 << 24);
    check_range("--document-bytes", options_.document_bytes, 16, 1 << 30);
    options_.vocab_size = static_cast<int>(vocab_size_.value_or(options_.vocab_size));
    options_.threads = checked_threads(threads_);
    if (!tokenizer_.empty()) options_.tokenizer = Tokenizer::load(tokenizer_, options_.pattern, options_.bos_token);
    options_.validation.assign(validation_.begin(), validation_.end());
    options_.out = out_.empty() ? prepared_corpus_folder() : Path(out_);
    options_.keeps_earlier = !may_overwrite();
    const Path file = corpus_file(options_.out);
    if (std::error_code error; std::filesystem::is_regular_file(file, error) && !begins_as_corpus(file))
      require_replaceable(file, "corpus");
    options_.inputs = inputs();
    const Corpus corpus = prepare_corpus(options_);
    const CorpusSplit &train = corpus.train(), &validation = corpus.validation();
    const auto counts = [](const CorpusSplit& split) {
      return Json{{"documents", split.documents()}, {"bytes", split.bytes()}, {"tokens", split.tokens()}};
    };
    const auto words = [](const CorpusSplit& split) {
      return fmt::format("{} documents, {}, {} tokens", with_commas(split.documents()), format_bytes(split.bytes()),
                         with_commas(split.tokens()));
    };
    return {fmt::format("corpus:      {}\ntraining:    {}\nvalidation:  {}\nvocabulary:  {} tokens\n",
                        corpus.folder().string(), words(train), words(validation),
                        with_commas(corpus.tokenizer().vocab_size())),
            to_text({{"documents", train.documents() + validation.documents()},
                     {"bytes", train.bytes() + validation.bytes()},
                     {"tokens", train.tokens() + validation.tokens()},
                     {"vocab_size", corpus.tokenizer().vocab_size()},
                     {"training", counts(train)},
                     {"validation", counts(validation)},
                     {"out", corpus.folder().string()},
                     {"corpus", corpus.digest()}})};
  }

  PrepareOptions options_;
  std::vector<std::string> paths_, validation_;
  std::string out_, tokenizer_;
  std::optional<int64_t> vocab_size_, shards_, threads_;
  int64_t workers_ = 8;
  bool starter_ = false;
};

}  // namespace

std::unique_ptr<CliCommand> prepare_command() { return std::make_unique<Prepare>(); }

}  // namespace scoria::cli
