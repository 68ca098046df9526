#include "interop/torchtitan/dataset.h"

#include <algorithm>
#include <cmath>

#include "base/environment.h"
#include "base/text.h"
#include "data/dataset_files.h"
#include "data/prepare.h"
#include "data/text_reader.h"
#include "data/tokenizer_files.h"
#include "interop/torchtitan/keys.h"
#include "report/escape.h"

namespace scoria::torchtitan {
namespace {

namespace fs = std::filesystem;

// A stream loses nothing of a long document, so plain text is cut only to bound the memory of preparing it.
constexpr int64_t kLongestPiece = 1 << 20;
// Or so that there are this many pieces to hold some out of.
constexpr int64_t kPiecesForHoldingOut = 100;

constexpr const char* kMixKey = "training.dataset_mix";

bool is_there(const Path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

std::string tokenizer_key(const JobConfig& config) {
  return config.text("model.tokenizer_path").empty() ? "model.hf_assets_path" : "model.tokenizer_path";
}

bool is_prepared(const Path& path) { return !path.empty() && is_there(corpus_file(path)); }

struct WeightedText {
  Path path;
  double weight;
};

// One entry, with an empty path, if the job names no text.
std::vector<WeightedText> training_texts(const JobConfig& config) {
  if (config.text(kMixKey).empty()) return {{config.text("training.dataset_path"), 1}};
  if (!config.text("training.dataset_path").empty())
    config.reject(kMixKey, "training.dataset_path is given too; put it in the mix");
  std::vector<WeightedText> texts;
  for (const std::string& entry : config.list(kMixKey)) {
    const size_t equals = std::min(entry.rfind('='), entry.size() - 1);
    char* end = nullptr;
    const double weight = std::strtod(&entry[equals + 1], &end);
    if (entry[equals] != '=' || *end != '\0' || weight <= 0 || !std::isfinite(weight))
      config.reject(kMixKey, "'{}' is not PATH=WEIGHT with a positive weight", one_line(entry));
    texts.push_back({std::string(trimmed(std::string_view(entry).substr(0, equals))), weight});
    if (!is_there(texts.back().path))
      config.reject(kMixKey, "there is no file or folder {}", one_line(texts.back().path.string()));
  }
  return texts;
}

// Empty if there is none. A place that the user chose comes before the model's folder, and the default one after it.
Path find_tokenizer(const Job& job, DataRule rule) {
  const std::string key = tokenizer_key(job.config);
  std::vector<Path> places;
  if (!job.model.config_file.empty()) places.push_back(fs::absolute(job.model.config_file).parent_path());
  if (const Path loaded = initial_weights(job); !loaded.empty()) places.push_back(Start{loaded}.folder());
  const bool is_chosen = job.config.text(key) != key_named(key)->fallback;
  const int64_t of_flavor = job.model.config_file.empty() ? 0 : 1;
  places.insert(rule == DataRule::every_file ? places.begin() + of_flavor
                : is_chosen                  ? places.begin()
                                             : places.end(),
                job.config.text(key));
  for (const Path& place : places) {
    if (Path file = tokenizer_file_in(place); !file.empty()) return file;
  }
  return {};
}

// torchtitan's names of datasets stand for a configuration and a split. Any other is taken as a configuration's name.
DatasetFiles files_of_dataset(const JobConfig& config, const std::string& section, const Path& path) {
  const std::string& name = config.text(section + ".dataset");
  const bool is_c4 = lower_case(name) == "c4" || lower_case(name) == "c4_validation";
  DatasetFiles files = dataset_files(path, {}, is_c4 ? "en" : name);
  if (section == "training" && lower_case(name) == "c4_validation") return {validation_files(path, files)};
  if (section == "validation" && (lower_case(name) == "c4" || lower_case(name) == "c4_test"))
    return {training_files(path, files)};
  return files;
}

// What a job reads of its two paths, where they are text.
struct JobText {
  std::vector<Path> training, validation;
};

JobText text_of_job(const JobConfig& config, const Path& training, const Path& validation, DataRule rule) {
  JobText text;
  if (!is_prepared(training) && rule == DataRule::every_file) {
    text.training = list_input_files(training, {});
    std::erase_if(text.training, [&](const Path& file) { return file != training && file.extension() == ".json"; });
  } else if (!is_prepared(training)) {
    const DatasetFiles files = files_of_dataset(config, "training", training);
    text = {training_files(training, files), files.training.empty() ? std::vector<Path>() : files.validation};
  }
  if (validation.empty() || !is_there(validation)) return text;
  text.validation.clear();
  if (is_prepared(validation)) return text;
  text.validation = validation_files(validation, files_of_dataset(config, "validation", validation));
  // Even while validation is off, so that turning it on changes nothing of the training.
  std::vector<Path> rest = without_files(text.training, text.validation);
  if (rest.empty() && !text.training.empty()) text.validation.clear();
  if (!rest.empty() && rule != DataRule::every_file) text.training = std::move(rest);
  return text;
}

PrepareOptions preparation_of(const std::vector<Path>& files, DataRule rule) {
  PrepareOptions options{.inputs = files};
  if (rule == DataRule::every_file) return options;
  int64_t bytes = 0;
  for (const Path& file : files) bytes += static_cast<int64_t>(fs::file_size(file));
  options.splits = rule == DataRule::held_out ? Splits::both : Splits::training_only;
  options.learned_code_points = kLongestPiece;
  options.document_bytes = rule == DataRule::held_out
                               ? std::clamp(bytes / kPiecesForHoldingOut, options.document_bytes, kLongestPiece)
                               : kLongestPiece;
  return options;
}

Corpus open_prepared(const JobConfig& config, const std::string& key, const Path& folder,
                     const std::optional<Tokenizer>& tokenizer) {
  Corpus corpus(folder);
  if (tokenizer && tokenizer->vocabulary().tokens != corpus.tokenizer().vocabulary().tokens)
    config.reject(key,
                  "this corpus has another tokenizer than the model\nPrepare it with --tokenizer and the model's, or "
                  "name its text.");
  return corpus;
}

// Ids mean something only with their tokenizer, so another folder's settings count only if they end where it does.
ModelSettings settings_of(const Job& job, const Start& start, const Path& tokenizer_file, const Tokenizer& tokenizer) {
  if (tokenizer_file.filename() == "tokenizer.json" || tokenizer_file.stem() == "vocab") {
    if (ModelSettings beside(tokenizer_file.parent_path()); !beside.is_empty()) return beside;
  }
  for (const Path& folder : {start.folder(), job.model.config_file.parent_path()}) {
    ModelSettings settings = folder.empty() ? ModelSettings() : ModelSettings(folder);
    if (std::ranges::count(settings.end_tokens(), tokenizer.end_token()) > 0) return settings;
  }
  return {};
}

constexpr const char* kFormatKey = "training.dataset_format";

bool is_chat(const JobConfig& config) {
  if (config.text(kFormatKey) != "auto") return config.text(kFormatKey) == "chat";
  const FirstRow first = first_row_of(config);
  return first.is_conversation && !first.has_text;
}

}  // namespace

FirstRow first_row_of(const JobConfig& config) {
  const Path path = config.text("training.dataset_path");
  if (path.empty() || !is_there(path) || is_prepared(path)) return {};
  const DatasetFiles files = files_of_dataset(config, "training", path);
  return data::first_row_of(files.training);
}

Dataset::Dataset(Job& job) {
  const JobConfig& config = job.config;
  const Start start = start_of(job);
  if (job.takes_flavor) adopt_from_weights(job, start);
  if (job.takes_flavor) require_same_architecture(job.model, start);
  if (start.loads(config, "dataloader")) rule_ = start.saved->data_rule;
  const Path text = training_texts(config)[0].path;
  if (text.empty() && config.text("training.dataset") != "c4_test") {
    config.reject("training.dataset",
                  "Scoria downloads no data set\nName your copy with --training.dataset_path: text, JSON Lines, "
                  "Parquet, or a folder from scoria prepare.");
  }
  const Path file = find_tokenizer(job, rule_);
  if (file.empty() && !is_prepared(text)) {
    const std::string key = tokenizer_key(config);
    if (!job.model.is_debug)
      config.reject(
          key, "there is no tokenizer.json or tokenizer.model here\nDownload the model's tokenizer to that place.");
    job.remarks.push_back(fmt::format("{} has no tokenizer, so one is learnt from the text", config.text(key)));
  }
  job.is_chat = is_chat(config);
  job.is_chat ? open_chat(job, file) : open_text(job, start, file);
  settings_ = settings_of(job, start, file, tokenizer());
  if (tokenizer().vocab_size() > job.model.vocab && !job.model.is_debug)
    config.reject("model.flavor", "it has {} tokens, but the tokenizer has {}", job.model.vocab,
                  tokenizer().vocab_size());
  job.model.vocab = std::max<int64_t>(job.model.vocab, tokenizer().vocab_size());
  if (!config.text("training.epochs").empty()) count_steps(job);
}

void Dataset::count_steps(Job& job) const {
  int64_t tokens = corpus_ ? training().first().tokens() : 0;
  for (const Corpus& other : others_) tokens += TokenStream(other.train(), framing_).tokens();
  const int64_t rows = chat_ ? chat_->rows() : ceil_div(tokens, job.batch("training").length + 1);
  const double steps =
      job.config.real("training.epochs") * static_cast<double>(rows) / static_cast<double>(job.rows_in_step());
  job.config.settle("training.steps", job.spec.budget.steps = std::llround(std::ceil(steps)));
}

void Dataset::open_chat(Job& job, const Path& tokenizer_file) {
  constexpr int64_t kFittingUnit = 512;
  const JobConfig& config = job.config;
  if (!config.text(kMixKey).empty()) config.reject(kMixKey, "chat data is not mixed; put its files in one folder");
  const Path named = config.text("training.dataset_path"),
             training = named.empty() ? share_directory() / "examples/chat.jsonl" : named;
  if (!is_there(training) || is_prepared(training))
    config.reject("training.dataset_path", "there is no such file or folder of conversations");
  PrepareOptions of_starter = preparation_of({starter_text()}, DataRule::whole_split);
  of_starter.vocab_size = static_cast<int>(job.model.vocab);
  tokenizer_ = tokenizer_file.empty() ? Corpus(cached_corpus(of_starter)).tokenizer() : Tokenizer::load(tokenizer_file);
  if (const Path file = config.text("model.chat_template"); !file.empty())
    tokenizer_ = with_template(*tokenizer_, read_text(file));
  if (job.model.is_debug && template_text_of(*tokenizer_).empty())
    tokenizer_ = with_template(*tokenizer_, read_text(share_directory() / "examples/chat.jinja"));
  const Path validation = config.text("validation.dataset_path");
  const JobText text = text_of_job(config, training, validation, DataRule::whole_split);
  ChatRows::Options options{job.batch("training").length, job.may_pack()};
  if (config.flag("training.shuffle")) options.seed = config.integer("dataloader.seed");
  if (config.flag("training.fit_seq_len")) options.fitting_unit = kFittingUnit;
  chat_.emplace(text.training, *tokenizer_, options);
  job.config.settle("training.seq_len", chat_->length());
  job.remarks.insert(job.remarks.end(), chat_->remarks().begin(), chat_->remarks().end());
  if (!config.flag("validation.enable")) return;
  if (text.validation.empty()) config.reject("validation.dataset_path", "it must name other conversations to score");
  chat_validation_.emplace(text.validation, *tokenizer_,
                           ChatRows::Options{job.batch("validation").length, job.may_pack()});
  for (const std::string& remark : chat_validation_->remarks()) job.remarks.push_back("validation: " + remark);
}

std::unique_ptr<text::RowFeeder> Dataset::feeder(const Job& job, const std::string& section, RowShare share) const {
  const bool trains = section == "training";
  if (chat_)
    return std::make_unique<text::ChatFeeder>(trains ? *chat_ : *chat_validation_, job.batch(section), share,
                                              job.spec.micro_steps);
  return std::make_unique<text::StreamFeeder>(trains ? training() : RowMix({{validation()}}), job.batch(section), share,
                                              relabelling_);
}

void Dataset::open_text(Job& job, const Start& start, const Path& tokenizer_file) {
  const JobConfig& config = job.config;
  if (config.is_given("model.chat_template")) config.reject("model.chat_template", "the data is plain text");
  const std::optional<Tokenizer> given =
      tokenizer_file.empty() ? std::nullopt : std::optional(Tokenizer::load(tokenizer_file));
  open_corpora(
      job, start,
      given && rule_ == DataRule::every_file ? std::optional(Tokenizer(read_lone_tokenizer(tokenizer_file))) : given);
  open_mix(config);
  choose_tokenizer(given);
  // A document's last token then predicts its EOS, and no token predicts another document's BOS.
  if (config.flag("model.mask_documents") && framing_.bos != kNoToken && framing_.eos != kNoToken)
    relabelling_ = std::exchange(framing_, {framing_.bos, kNoToken});
  if (config.flag("validation.enable") && validation().tokens() <= config.integer("validation.seq_len"))
    config.reject("validation.seq_len", "the {} validation tokens do not fill one row", validation().tokens());
}

void Dataset::open_corpora(Job& job, const Start& start, const std::optional<Tokenizer>& given) {
  const JobConfig& config = job.config;
  const char* key = config.text(kMixKey).empty() ? "training.dataset_path" : kMixKey;
  const Path named = training_texts(config)[0].path, training = named.empty() ? starter_text() : named;
  const Path validation = config.text("validation.dataset_path");
  const bool validates = config.flag("validation.enable");
  if (named.empty())
    job.remarks.emplace_back("the starter corpus stands in for c4_test; --training.dataset_path names other text");
  if (!is_there(training)) config.reject("training.dataset_path", "there is no such file or folder");
  if (validates && !validation.empty() && !is_there(validation))
    config.reject("validation.dataset_path", "there is no such file or folder");
  const JobText text = text_of_job(config, training, validation, rule_);
  const bool needs_held_out = validates && text.validation.empty() && !is_prepared(validation);
  if (needs_held_out)
    job.remarks.push_back(
        fmt::format("the training text's held-out documents stand in for {}", config.text("validation.dataset")));
  if (is_prepared(training)) {
    corpus_ = open_prepared(config, key, training, given);
  } else {
    if (needs_held_out && rule_ == DataRule::whole_split) {
      if (start.loads(config, "dataloader") && start.saved->data_position > 0)
        config.reject("validation.enable",
                      "{} was trained on all of the text; name other text with --validation.dataset_path",
                      start.weights.string());
      rule_ = DataRule::held_out;
    }
    PrepareOptions options = preparation_of(text.training, rule_);
    options.vocab_size = static_cast<int>(job.model.vocab);
    options.tokenizer = given;
    corpus_.emplace(cached_corpus(options));
  }
  if (!validates || needs_held_out) return;
  validation_ = is_prepared(validation)
                    ? open_prepared(config, "validation.dataset_path", validation, corpus_->tokenizer())
                    : Corpus(cached_corpus({.validation = text.validation,
                                            .splits = Splits::validation_only,
                                            .tokenizer = corpus_->tokenizer(),
                                            .document_bytes = kLongestPiece}));
}

void Dataset::open_mix(const JobConfig& config) {
  if (config.flag("training.shuffle")) shuffle_seed_ = config.integer("dataloader.seed");
  const std::vector<WeightedText> texts = training_texts(config);
  weights_ = {texts[0].weight};
  for (const auto& [path, weight] : std::span(texts).subspan(1)) {
    weights_.push_back(weight);
    if (is_prepared(path)) {
      others_.push_back(open_prepared(config, kMixKey, path, corpus_->tokenizer()));
      continue;
    }
    const JobText text = text_of_job(config, path, config.text("validation.dataset_path"), DataRule::whole_split);
    PrepareOptions options = preparation_of(text.training, DataRule::whole_split);
    options.tokenizer = corpus_->tokenizer();
    others_.emplace_back(cached_corpus(options));
  }
}

RowMix Dataset::training() const {
  std::vector<RowMix::Source> sources{{{corpus_->train(), framing_}, weights_[0]}};
  for (const Corpus& other : others_) sources.push_back({{other.train(), framing_}, weights_[sources.size()]});
  return RowMix(sources, shuffle_seed_);
}

// A corpus may have been prepared from the model's tokenizer.json alone, without the files that name its framing.
void Dataset::choose_tokenizer(const std::optional<Tokenizer>& given) {
  const Tokenizer& own = corpus_->tokenizer();
  const bool is_fuller =
      given && given->vocabulary().names_its_framing && given->vocabulary().tokens == own.vocabulary().tokens;
  tokenizer_ = is_fuller ? *given : own;
  framing_ = framing_of(rule_ == DataRule::every_file ? own : *tokenizer_);
}

std::string Dataset::digest() const {
  if (chat_) return chat_->digest();
  std::string text = corpus_->digest();
  if (framing_ != framing_of(corpus_->tokenizer()))
    text += fmt::format(" framed by {} and {}", framing_.bos, framing_.eos);
  for (size_t i = 0; i < others_.size(); ++i)
    text += fmt::format(" with {} at {}", others_[i].digest(), weights_[i + 1] / weights_[0]);
  return shuffle_seed_ ? fmt::format("{} shuffled by {}", text, *shuffle_seed_) : text;
}

}  // namespace scoria::torchtitan
