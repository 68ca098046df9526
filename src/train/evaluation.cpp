#include "train/evaluation.h"

#include <numbers>

#include "base/console.h"
#include "base/error.h"

namespace scoria {

BatchFeeder::BatchFeeder(const CorpusSplit& split, const RunSettings& settings, Part part, RowShare share)
    : packer(split, settings.seq_len, part),
      tokens(share.micro_batches * settings.batch_size * settings.seq_len),
      targets(tokens.size()),
      length_(settings.seq_len),
      own_rows_(share.own_rows(share.micro_batches * settings.batch_size)) {}

void BatchFeeder::feed(Session& session, const std::string& function) {
  packer.next_batch(tokens, targets);
  for (const auto& [name, all] : {std::pair{"tokens", &tokens}, {"targets", &targets}}) {
    std::vector<int32_t> own;
    own.reserve(own_rows_.size() * length_);
    for (const int64_t row : own_rows_)
      own.insert(own.end(), all->begin() + row * length_, all->begin() + (row + 1) * length_);
    session.set_input<int32_t>(function, name, own);
  }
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

}  // namespace scoria
