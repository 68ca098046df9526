#include "tasks/text/predictor.h"

#include <set>

namespace scoria::text {

Predictor::Predictor(const StoredModel& model, const std::vector<int64_t>& prompts, int64_t added, int64_t rows,
                     Device& device)
    : vocab_(model.settings.vocab) {
  const auto [shortest, longest] = std::ranges::minmax(prompts);
  context_ = model.context_for(round_up(longest + added, kLeastSpan));
  sizes_ = sampling_sizes(context_);
  sizes_.rows = rows;
  if (model.may_shorten) {
    // Each size is planned and compiled, so one serves all prompts that fill more than half of it.
    std::set<int64_t, std::greater<>> needed;
    for (const int64_t length : prompts) needed.insert(model.context_for(length));
    if (longest + added > context_) needed.insert(ceil_div(context_, 2));
    sizes_.prompts.clear();
    for (const int64_t length : needed) {
      if (sizes_.prompts.empty() || 2 * length <= sizes_.prompts[0])
        sizes_.prompts.insert(sizes_.prompts.begin(), length);
    }
    std::erase_if(sizes_.spans, [&](int64_t span) { return span <= shortest && span < context_; });
  }
  RunSettings settings = model.settings;
  settings.total_batch_size = (settings.seq_len = context_) * settings.batch_size;
  const Program program = record_sampling(*model.recipe, settings, sizes_);
  session_.emplace(model.load(program, sampling_functions(program), device));
  if (program.find("decode") != nullptr || program.find("next_token") != nullptr) sizes_ = {};
  rows_.resize(sizes_.rows);
  logits_.resize(sizes_.rows * vocab_);
}

std::string Predictor::sized(const char* kind, const std::vector<int64_t>& sizes, int64_t positions) const {
  return fmt::format("{}.{}", kind, *std::ranges::lower_bound(sizes, positions));
}

void Predictor::run(const std::string& function, const char* input, std::span<const int32_t> ids, int64_t position) {
  session_->set_input(function, input, ids);
  session_->set_scalar(function, "position", static_cast<int32_t>(position));
  session_->run(function);
}

void Predictor::read_alone(int64_t row, std::span<const int32_t> text) {
  const auto [first, seen] = rows_[row];
  const std::span<const int32_t> window = text.subspan(first);
  const std::string function = sizes_.prompts.empty() ? session_->plan().functions.begin()->first
                                                      : sized("prefill", sizes_.prompts, std::ssize(window));
  if (!sizes_.prompts.empty()) session_->set_scalar(function, "row", static_cast<int32_t>(row));
  if (function != "decode") run(function, "tokens", window, std::ssize(window) - 1);
  for (int64_t i = seen; function == "decode" && i < std::ssize(text); ++i)
    run(function, "token", text.subspan(i, 1), i - first);
  session_->get_output(function, "logits", std::span(logits_).subspan(row * vocab_, vocab_));
}

void Predictor::predict(const std::vector<std::span<const int32_t>>& texts) {
  std::vector<int32_t> tokens(rows()), positions(rows());
  std::vector<int64_t> growing, fresh;
  for (int64_t row = 0; row < rows(); ++row) {
    const int64_t length = std::ssize(texts[row]);
    auto& [first, seen] = rows_[row];
    if (length == 0) continue;
    // Beyond the context, the older half is dropped at once, so that a cache is refilled only now and then.
    if (length - first > context_) first = seen = length - (seen == 0 ? context_ : ceil_div(context_, 2));
    const bool grows = seen > first && !sizes_.spans.empty();
    (grows ? growing : fresh).push_back(row);
    if (grows) std::tie(tokens[row], positions[row]) = std::pair(texts[row].back(), length - 1 - first);
  }
  // This also writes to the first place in the other rows' caches, so it comes before those are filled.
  if (!growing.empty()) {
    const std::string function = sized("decode", sizes_.spans, std::ranges::max(positions) + 1);
    session_->set_input<int32_t>(function, "tokens", tokens);
    session_->set_input<int32_t>(function, "position", positions);
    session_->run(function);
    session_->get_output(function, "logits", logits_);
  }
  for (const int64_t row : fresh) read_alone(row, texts[row]);
  for (int64_t row = 0; row < rows(); ++row) rows_[row].seen = std::ssize(texts[row]);
}

}  // namespace scoria::text
