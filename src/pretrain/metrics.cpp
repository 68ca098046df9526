#include "pretrain/metrics.h"

#include <fmt/chrono.h>

#include <cmath>
#include <ctime>
#include <numeric>

#include "base/console.h"
#include "base/text.h"

namespace scoria::pretrain {
namespace {

std::string this_minute() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  return fmt::format("{:%Y%m%d-%H%M}", local);
}

}  // namespace

Metrics::Metrics(const Job& job, Machine machine, bool writes_files)
    : job_(job),
      machine_(machine),
      step_tokens_(static_cast<double>(job.rows_in_step() * job.config.integer("training.seq_len"))) {
  if (writes_files && job.config.flag("metrics.enable_tensorboard"))
    events_.emplace(job.folder("metrics.save_tb_folder") / this_minute());
}

std::string Metrics::memory_text() const {
  const auto used = static_cast<double>(machine_.bytes_used);
  return fmt::format("memory: {:5.2f}GiB({:.2f}%)", used * 0x1p-30,
                     100 * used / static_cast<double>(machine_.bytes_in_all));
}

void Metrics::count_step(int64_t step, double loss, double grad_norm, double lr, double seconds) {
  seconds_.push_back(seconds);
  if (step != 1 && step % job_.config.integer("metrics.log_freq") != 0) return;
  const std::span since = std::span(seconds_).subspan(std::exchange(logged_, seconds_.size()));
  const double each = std::accumulate(since.begin(), since.end(), 0.0) / static_cast<double>(since.size());
  const double tps = rate_of_rank(step_tokens_, each),
               flops = tps * job_.model.flops_per_token(job_.config.integer("training.seq_len"));
  const double mfu = 100 * flops / machine_.peak_flops, used = static_cast<double>(machine_.bytes_used);
  note("step: {:2}  loss: {:7.4f}  grad_norm: {:7.4f}  {}  tps: {}  tflops: {:.2f}  mfu: {:.2f}%", step, loss,
       grad_norm, memory_text(), with_commas(std::llround(tps)), 1e-12 * flops, mfu);
  record(step, {{"loss_metrics/global_avg_loss", loss},
                {"grad_norm", grad_norm},
                {"lr", lr},
                {"n_tokens_seen", static_cast<double>(step) * step_tokens_},
                {"throughput(tps)", tps},
                {"tflops", 1e-12 * flops},
                {"mfu(%)", mfu},
                {"time_metrics/end_to_end(s)", each},
                {"memory/max_reserved(GiB)", used * 0x1p-30},
                {"memory/max_reserved(%)", 100 * used / static_cast<double>(machine_.bytes_in_all)}});
}

void Metrics::count_validation(int64_t step, double loss, int64_t tokens, double seconds) {
  const double tps = rate_of_rank(static_cast<double>(tokens), seconds);
  note("validate step: {:2}  loss: {:7.4f}  {}  tps: {}", step, loss, memory_text(), with_commas(std::llround(tps)));
  record(step, {{"validation_metrics/loss", loss}, {"validation_metrics/throughput(tps)", tps}});
}

// A full disk should not end the training.
void Metrics::record(int64_t step, const Scalars& scalars) {
  try {
    if (events_) events_->add(step, scalars);
  } catch (const Error& error) {
    warn("{}; no more is written for TensorBoard", error.what());
    events_.reset();
  }
}

double Metrics::tokens_per_second() const {
  const std::span timed = std::span(seconds_).subspan(seconds_.size() > 1 ? 1 : 0);
  return timed.empty()
             ? 0
             : step_tokens_ * static_cast<double>(timed.size()) / std::accumulate(timed.begin(), timed.end(), 0.0);
}

}  // namespace scoria::pretrain
