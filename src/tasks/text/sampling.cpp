#include "tasks/text/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"
#include "base/json.h"
#include "base/outputs.h"
#include "data/unicode.h"
#include "train/safetensors.h"

namespace scoria::text {
namespace {

constexpr const char* kLogitsRole = "sampled logits";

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

std::vector<float> penalized(const std::vector<float>& logits, std::span<const int32_t> so_far, float penalty) {
  std::vector<float> result = logits;
  for (const int32_t id : so_far) {
    if (id < std::ssize(logits)) result[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  }
  return result;
}

// Ids that only pad the model's vocabulary are never drawn.
int32_t draw(const std::vector<float>& logits, const Tokenizer& tokenizer, const SampleOptions& options,
             std::mt19937_64& random) {
  if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); }))
    fail("the model gives NaN; its run has diverged");
  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::erase_if(ids, [&](int32_t id) {
    return id >= tokenizer.vocab_size() || (!options.end_tokens && tokenizer.vocabulary().tokens[id].empty());
  });
  std::ranges::stable_sort(ids, std::greater(), [&](int32_t id) { return logits[id]; });
  const double temperature = options.temperature.value_or(1);
  if (temperature == 0) return ids[0];
  if (options.top_k > 0) ids.resize(std::min(*options.top_k, std::ssize(ids)));
  std::vector<double> totals;
  totals.reserve(ids.size());
  for (const int32_t id : ids)
    totals.push_back((totals.empty() ? 0 : totals.back()) + std::exp((logits[id] - logits[ids[0]]) / temperature));
  if (options.top_p) totals.erase(std::ranges::lower_bound(totals, *options.top_p * totals.back()) + 1, totals.end());
  const double point = static_cast<double>(random() >> 11) * 0x1p-53 * totals.back();
  return ids[std::ranges::lower_bound(totals, point) - totals.begin()];
}

}  // namespace

void check(const SampleOptions& options) {
  check_range("--tokens", options.tokens, 0, INT32_MAX);
  check_range("--top-k", options.top_k, 0, INT32_MAX);
  if (!(options.temperature.value_or(1) >= 0)) refuse("--temperature must be 0 or more");
  if (!(options.top_p.value_or(1) >= 0) || options.top_p > 1) refuse("--top-p must be from 0 to 1");
  if (!(options.repetition_penalty > 0)) refuse("the model's repetition_penalty must be above 0");
  if (!options.logits_file.empty()) require_replaceable(options.logits_file, kLogitsRole);
}

Outcome sample_text(Session& session, const RunSettings& settings, const Tokenizer& tokenizer,
                    const SampleOptions& options) {
  std::vector<int32_t> prompt = tokenizer.encode(options.prompt);
  // A chat template may have written it already.
  if (!options.end_tokens || prompt.empty() || (tokenizer.vocabulary().begins_prompts && prompt[0] != tokenizer.bos()))
    prompt.insert(prompt.begin(), tokenizer.bos());
  std::vector<int32_t> ids = prompt;
  Predictor predictor(session, session.plan().functions.begin()->first, settings);
  std::mt19937_64 random(options.seed);
  std::string saved;
  for (int64_t i = 0; i < options.tokens; ++i) {
    const std::vector<float>& logits = predictor.after(ids);
    if (!options.logits_file.empty())
      saved.append(reinterpret_cast<const char*>(logits.data()), logits.size() * sizeof(float));
    ids.push_back(
        draw(penalized(logits, ids, static_cast<float>(options.repetition_penalty)), tokenizer, options, random));
    if (options.end_tokens && std::ranges::count(*options.end_tokens, ids.back()) > 0) break;
  }
  ids.erase(ids.begin(), ids.begin() + std::ssize(prompt));
  if (!options.logits_file.empty()) {
    write_safetensors(options.logits_file,
                      {source_of({"logits", DType::f32, {std::ssize(ids), settings.vocab}}, std::move(saved))}, {});
    remember_output(options.logits_file, kLogitsRole);
  }
  const std::string completion = repair_utf8(tokenizer.decode(ids));
  return {
      options.prompt + completion + "\n",
      to_text(
          {{"text", options.prompt + completion}, {"completion", completion}, {"ids", ids}, {"prompt_ids", prompt}})};
}

}  // namespace scoria::text
