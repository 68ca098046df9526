#include "tasks/text/evaluation.h"

#include <numbers>

#include "base/console.h"
#include "base/error.h"

namespace scoria::text {

BatchFeeder::BatchFeeder(const CorpusSplit& split, const RunSettings& settings, Part part, RowShare share)
    : packer(split, settings.seq_len, part), share_(share) {
  resize(settings.batch_size, settings.seq_len);
}

void BatchFeeder::resize(int64_t rows, int64_t length) {
  packer.set_length(length_ = length);
  tokens.resize(share_.micro_batches * rows * length);
  targets.resize(tokens.size());
  own_rows_ = share_.own_rows(share_.micro_batches * rows);
}

void feed_rows(
    Session& session, const std::string& function, const std::vector<int64_t>& own_rows,
    const std::function<std::pair<std::span<const int32_t>, std::span<const int32_t>>(int64_t row)>& row_at) {
  std::vector<int32_t> tokens, targets;
  for (const int64_t row : own_rows) {
    const auto [its_tokens, its_targets] = row_at(row);
    tokens.insert(tokens.end(), its_tokens.begin(), its_tokens.end());
    targets.insert(targets.end(), its_targets.begin(), its_targets.end());
  }
  session.set_input<int32_t>(function, "tokens", tokens);
  session.set_input<int32_t>(function, "targets", targets);
}

void BatchFeeder::feed(Session& session, const std::string& function) {
  packer.next_batch(tokens, targets);
  feed_rows(session, function, own_rows_, [&](int64_t row) {
    return std::pair(std::span(tokens).subspan(row * length_, length_),
                     std::span(targets).subspan(row * length_, length_));
  });
}

int64_t evaluated_tokens(const RunSettings& settings) {
  const int64_t unit = settings.seq_len * (settings.is_upstream() ? settings.batch_size : 1);
  return std::max<int64_t>(settings.eval_tokens / unit, 1) * unit;
}

std::optional<double> evaluate(Session& session, const Corpus& corpus, const RunSettings& settings, Part part,
                               const std::function<bool()>& should_stop, RowShare share) {
  const std::vector<int32_t> lengths =
      corpus.tokenizer().byte_lengths(settings.is_upstream() ? ByteCounting::upstream : ByteCounting::exact);
  BatchFeeder batches(corpus.validation(), settings, part, share);
  std::vector<float> losses(batches.tokens.size());
  const int64_t total = evaluated_tokens(settings);
  double nats = 0, bytes = 0;
  session.set_scalar("evaluate", "seed", static_cast<int32_t>(settings.seed));
  for (int64_t done = 0; done < total; done += std::ssize(losses)) {
    if (should_stop()) return std::nullopt;
    if (progress_redraws()) show_progress(fmt::format("evaluating: {}%", 100 * done / total));
    batches.feed(session, "evaluate");
    session.run("evaluate");
    session.get_output("evaluate", "losses", losses);
    for (int64_t i = 0; i < std::min(std::ssize(losses), total - done); ++i) {
      const int32_t length = lengths[batches.targets[i]];
      nats += length > 0 ? losses[i] : 0;
      bytes += length;
    }
  }
  end_progress();
  if (bytes == 0) refuse("the evaluation met only special tokens; raise --eval-tokens");
  return nats / (std::numbers::ln2 * bytes);
}

}  // namespace scoria::text
