#include "train/trained_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"
#include "data/unicode.h"
#include "train/evaluation.h"
#include "train/language_model.h"
#include "train/recipe.h"
#include "train/report.h"

namespace scoria {
namespace {

// The logits of the token that follows a growing text.
class Predictor {
 public:
  Predictor(Session& session, std::string function, const RunSettings& settings)
      : session_(session), function_(std::move(function)), context_(settings.seq_len), logits_(settings.vocab) {}

  const std::vector<float>& after(std::span<const int32_t> ids) {
    // Beyond the context, the older half is dropped at once, so that a cache is refilled only now and then.
    if (std::ssize(ids) - first_ > context_)
      first_ = seen_ = std::ssize(ids) - (seen_ == 0 ? context_ : ceil_div(context_, 2));
    if (function_ == "decode") {
      for (; seen_ < std::ssize(ids); ++seen_) run("token", ids.subspan(seen_, 1), seen_ - first_);
    } else {
      seen_ = std::ssize(ids);
      run("tokens", ids.subspan(first_), seen_ - 1 - first_);
    }
    session_.get_output(function_, "logits", logits_);
    return logits_;
  }

 private:
  void run(const char* input, std::span<const int32_t> ids, int64_t position) {
    session_.set_input(function_, input, ids);
    session_.set_scalar(function_, "position", static_cast<int32_t>(position));
    session_.run(function_);
  }

  Session& session_;
  std::string function_;
  int64_t context_, first_ = 0, seen_ = 0;
  std::vector<float> logits_;
};

// Special tokens have no text, and are never drawn.
int32_t draw(const std::vector<float>& logits, const Tokenizer& tokenizer, const SampleOptions& options,
             std::mt19937_64& random) {
  if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); }))
    fail("the model gives NaN; its run has diverged");
  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::erase_if(ids, [&](int32_t id) { return tokenizer.vocabulary().tokens[id].empty(); });
  std::ranges::stable_sort(ids, std::greater(), [&](int32_t id) { return logits[id]; });
  if (options.temperature == 0) return ids[0];
  if (options.top_k > 0) ids.resize(std::min(options.top_k, std::ssize(ids)));
  std::vector<double> totals;
  totals.reserve(ids.size());
  for (const int32_t id : ids)
    totals.push_back((totals.empty() ? 0 : totals.back()) +
                     std::exp((logits[id] - logits[ids[0]]) / options.temperature));
  const double point = static_cast<double>(random() >> 11) * 0x1p-53 * totals.back();
  return ids[std::ranges::lower_bound(totals, point) - totals.begin()];
}

}  // namespace

TrainedModel::TrainedModel(const Path& run, const std::string& precision, Device& device)
    : checkpoint_(run), settings_(checkpoint_.record().settings), device_(device) {
  if (precision != "auto") settings_.precision = precision;
  program_ = BuiltRecipe(settings_.recipe).record(settings_);
}

Session TrainedModel::load(const std::vector<std::string>& functions) {
  Session session(compile(program_, device_.target(), functions), device_);
  checkpoint_.load(program_, session);
  return session;
}

Outcome TrainedModel::evaluate(const Path& data, std::optional<int64_t> eval_tokens, Part held_out) {
  check_range("--eval-tokens", eval_tokens, 1, int64_t{1} << 40);
  settings_.eval_tokens = eval_tokens.value_or(settings_.eval_tokens);
  const Corpus corpus(data.empty() ? Path(settings_.data) : data);
  if (data.empty() && corpus.digest() != settings_.corpus_digest) {
    refuse("{}: the corpus has changed since the run; name the one to use with --data", settings_.data);
  }
  const Vocabulary trained = Tokenizer::from_stored(checkpoint_.record().tokenizer).vocabulary();
  if (corpus.tokenizer().vocabulary().tokens != trained.tokens || corpus.tokenizer().bos() != trained.bos) {
    refuse(
        "{}: the corpus has another tokenizer than the run\nPrepare it with --tokenizer and the tokenizer.json from "
        "scoria export.",
        corpus.folder().string());
  }
  Session session = load({"evaluate"});
  const double val_bpb = scoria::evaluate(session, corpus, settings_, held_out, [] { return false; }).value();
  const Json result{{"val_bpb", val_bpb},
                    {"num_steps", checkpoint_.record().progress.step()},
                    {"device", device_.kind()},
                    {"precision", settings_.precision},
                    {"conditions", conditions_of(settings_, corpus, held_out, device_.description())}};
  return {fmt::format("{:<18}{:.6f}\n", "val_bpb:", val_bpb), to_text(result),
          std::isfinite(val_bpb) ? "" : "FAIL: the run has diverged"};
}

Outcome TrainedModel::sample(const SampleOptions& options) {
  check_range("--tokens", options.tokens, 0, INT32_MAX);
  check_range("--top-k", options.top_k, 0, INT32_MAX);
  if (!(options.temperature >= 0)) refuse("--temperature must be 0 or more");
  const Tokenizer tokenizer = Tokenizer::from_stored(checkpoint_.record().tokenizer);
  std::vector<int32_t> ids = tokenizer.encode(options.prompt);
  ids.insert(ids.begin(), tokenizer.bos());
  const auto given = std::ssize(ids);
  const std::string function = program_.find("decode") != nullptr ? "decode" : "next_token";
  Session session = load({function});
  Predictor predictor(session, function, settings_);
  std::mt19937_64 random(options.seed);
  while (std::ssize(ids) - given < options.tokens)
    ids.push_back(draw(predictor.after(ids), tokenizer, options, random));
  ids.erase(ids.begin(), ids.begin() + given);
  const std::string completion = repair_utf8(tokenizer.decode(ids));
  return {options.prompt + completion + "\n",
          to_text({{"text", options.prompt + completion}, {"completion", completion}, {"ids", ids}})};
}

Outcome TrainedModel::export_to(const Path& folder) {
  // Planning `init` gives every parameter a place; it is not run.
  Session session = load({"init", "export"});
  if (program_.find("export") != nullptr) session.run("export");
  make_directories(folder);
  const Path weights = folder / "model.safetensors";
  std::vector<Path> files{weights, folder / "config.json", folder / "recipe.cpp"};
  const bool is_earlier_export = std::filesystem::exists(weights) && SafetensorsFile(weights).has_checksum();
  for (const Path& file : {files[0], files[1], files[2], folder / "tokenizer.json", folder / "tokenizer.tiktoken"}) {
    if (std::filesystem::exists(file) && !is_earlier_export)
      refuse("{}: it exists, and is not from an export; choose another --out", file.string());
  }
  write_safetensors(weights, session, slots_of(program_, session, {StateKind::parameter}), {{"format", "pt"}});
  const Tokenizer tokenizer = Tokenizer::from_stored(checkpoint_.record().tokenizer);
  Json config{{"vocab_size", settings_.vocab},
              {"bos_token_id", tokenizer.bos()},
              {"seq_len", settings_.seq_len},
              {"num_steps", checkpoint_.record().progress.step()},
              {"hyperparameters", hyperparameters_of(program_)}};
  write_file(files[1], config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  write_file(files[2], settings_.recipe.files.at(settings_.recipe.path));
  for (const Path& file : tokenizer.export_to(folder)) files.push_back(file);
  std::string text;
  for (const Path& file : files) text += file.string() + "\n";
  return {text, to_text({{"files", std::vector<std::string>(files.begin(), files.end())}})};
}

}  // namespace scoria
