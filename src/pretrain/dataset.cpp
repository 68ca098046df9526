#include "pretrain/dataset.h"

#include <algorithm>

#include "data/prepare.h"

namespace scoria::pretrain {
namespace {

namespace fs = std::filesystem;

bool is_there(const Path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

std::string tokenizer_key(const JobConfig& config) {
  return config.text("model.tokenizer_path").empty() ? "model.hf_assets_path" : "model.tokenizer_path";
}

// Empty if there is none.
Path find_tokenizer(const Job& job) {
  std::vector<Path> places{job.config.text(tokenizer_key(job.config))};
  if (!job.model.config_file.empty()) places.insert(places.begin(), fs::absolute(job.model.config_file).parent_path());
  if (const Path loaded = job.config.text("checkpoint.initial_load_path"); !loaded.empty())
    places.push_back(loaded / "");
  for (const Path& place : places) {
    for (const Path& file :
         {place / "tokenizer.json", place / "tokenizer.model", place / "original/tokenizer.model", place}) {
      if (std::error_code error; fs::is_regular_file(file, error)) return file;
    }
  }
  return {};
}

Corpus open_corpus(const Job& job, const std::string& key, const Path& text, const Path& tokenizer) {
  if (!is_there(text)) job.config.reject(key, "there is no such file or folder");
  if (!is_there(corpus_file(text)))
    return Corpus(
        cached_corpus({.inputs = {text}, .vocab_size = static_cast<int>(job.model.vocab), .tokenizer = tokenizer}));
  Corpus corpus(text);
  if (!tokenizer.empty() && Tokenizer::load(tokenizer).vocabulary().tokens != corpus.tokenizer().vocabulary().tokens)
    job.config.reject(
        key, "this corpus has another tokenizer than the model\nPrepare it with --tokenizer {}, or name its text.",
        tokenizer.string());
  return corpus;
}

Corpus training_corpus(Job& job) {
  const JobConfig& config = job.config;
  Path text = config.text("training.dataset_path");
  if (text.empty() && config.text("training.dataset") != "c4_test") {
    config.reject("training.dataset",
                  "Scoria downloads no data set\nName your copy with --training.dataset_path: text, JSON Lines, "
                  "Parquet, or a folder from scoria prepare.");
  }
  const Path tokenizer = find_tokenizer(job);
  const bool is_prepared = !text.empty() && is_there(corpus_file(text));
  if (tokenizer.empty() && !is_prepared) {
    const std::string key = tokenizer_key(config);
    if (!job.model.is_debug)
      config.reject(
          key, "there is no tokenizer.json or tokenizer.model here\nDownload the model's tokenizer to that place.");
    job.remarks.push_back(fmt::format("{} has no tokenizer, so one is learnt from the text", config.text(key)));
  }
  if (text.empty())
    job.remarks.emplace_back("the starter corpus stands in for c4_test; --training.dataset_path names other text");
  return open_corpus(job, "training.dataset_path", text.empty() ? starter_text() : text, tokenizer);
}

}  // namespace

Dataset::Dataset(Job& job) : corpus_(training_corpus(job)) {
  const JobConfig& config = job.config;
  if (tokenizer().vocab_size() > job.model.vocab && !job.model.is_debug)
    config.reject("model.flavor", "it has {} tokens, but the tokenizer has {}", job.model.vocab,
                  tokenizer().vocab_size());
  job.model.vocab = std::max<int64_t>(job.model.vocab, tokenizer().vocab_size());
  if (!config.flag("validation.enable")) return;
  if (const Path text = config.text("validation.dataset_path"); !text.empty()) {
    const TemporaryDirectory folder;
    validation_ = open_corpus(job, "validation.dataset_path", text, tokenizer().export_to(folder.path())[0]);
  } else {
    job.remarks.push_back(
        fmt::format("the training text's held-out documents stand in for {}", config.text("validation.dataset")));
  }
  if (validation().tokens() <= config.integer("validation.seq_len"))
    config.reject("validation.seq_len", "the {} validation tokens do not fill one row", validation().tokens());
}

TokenStream Dataset::validation() const {
  return {validation_ ? validation_->train() : corpus_.validation(), tokenizer().vocabulary().eos};
}

RowFeeder::RowFeeder(TokenStream stream, const Job& job, const std::string& section, int rank)
    : stream_(stream),
      group_(job.mesh().batch_group(rank)),
      member_(group_.member(rank)),
      length_(job.config.integer(section + ".seq_len")),
      rows_in_micro_batch_(job.config.integer(section + ".local_batch_size") / job.layout.pipeline.micro_batches),
      row_(row_tokens()),
      tokens_(job.config.integer(section + ".local_batch_size") * length_),
      targets_(tokens_.size()) {}

void RowFeeder::feed(int64_t position, Session& session, const std::string& function) {
  for (int64_t own = 0; own * length_ < std::ssize(tokens_); ++own) {
    const int64_t micro_batch = own / rows_in_micro_batch_;
    const int64_t row = (micro_batch * group_.size + member_) * rows_in_micro_batch_ + own % rows_in_micro_batch_;
    stream_.read(position + row * row_tokens(), row_);
    std::copy_n(row_.begin(), length_, tokens_.begin() + own * length_);
    std::copy_n(row_.begin() + 1, length_, targets_.begin() + own * length_);
  }
  session.set_input<int32_t>(function, "tokens", tokens_);
  session.set_input<int32_t>(function, "targets", targets_);
}

}  // namespace scoria::pretrain
