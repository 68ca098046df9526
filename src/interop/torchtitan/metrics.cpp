#include "interop/torchtitan/metrics.h"

#include <cmath>

#include "base/console.h"
#include "base/text.h"

namespace scoria::torchtitan {
namespace {

class Metrics {
 public:
  Metrics(const RankFigures& figures, int64_t log_freq) : of_(figures), log_freq_(log_freq) {}

  Plotted operator()(const Json& event) {
    if (event["event"] == "checkpoint") note("saved {}", event["path"].get<std::string>());
    return event["event"] == "step"         ? show_step(event)
           : event["event"] == "validation" ? show_validation(event)
                                            : Plotted();
  }

 private:
  double gibibytes() const { return static_cast<double>(of_.bytes_used) * 0x1p-30; }
  double memory_percent() const {
    return 100 * static_cast<double>(of_.bytes_used) / static_cast<double>(of_.bytes_in_all);
  }
  std::string memory_text() const { return fmt::format("memory: {:5.2f}GiB({:.2f}%)", gibibytes(), memory_percent()); }

  Plotted show_step(const Json& event) {
    const int64_t step = event["step"].get<int64_t>() + 1;
    seconds_ += event["seconds"].get<double>();
    ++steps_;
    if (step != 1 && step % log_freq_ != 0) return {};
    const double each = std::exchange(seconds_, 0) / std::exchange(steps_, 0), loss = event["loss"];
    const double tps = of_.step_tokens / each / of_.ranks, flops = tps * of_.flops_per_token,
                 mfu = 100 * flops / of_.peak_flops;
    const Json& reported = event["reported"];
    note("step: {:2}  loss: {:7.4f}  {}{}  tps: {}  tflops: {:.2f}  mfu: {:.2f}%", step, loss,
         reported.contains("grad_norm") ? fmt::format("grad_norm: {:7.4f}  ", reported["grad_norm"].get<double>()) : "",
         memory_text(), with_commas(std::llround(tps)), 1e-12 * flops, mfu);
    Plotted plotted{step, {{"loss_metrics/global_avg_loss", loss}}};
    for (const auto& [name, value] : reported.items()) plotted.scalars.emplace_back(name, value);
    plotted.scalars.insert(plotted.scalars.end(), {{"n_tokens_seen", static_cast<double>(step) * of_.step_tokens},
                                                   {"throughput(tps)", tps},
                                                   {"tflops", 1e-12 * flops},
                                                   {"mfu(%)", mfu},
                                                   {"time_metrics/end_to_end(s)", each},
                                                   {"memory/max_reserved(GiB)", gibibytes()},
                                                   {"memory/max_reserved(%)", memory_percent()}});
    return plotted;
  }

  Plotted show_validation(const Json& event) const {
    const int64_t step = event["step"];
    const double loss = event["loss"], tps = event["tokens_per_second"].get<double>() / of_.ranks;
    note("validate step: {:2}  loss: {:7.4f}  {}  tps: {}", step, loss, memory_text(), with_commas(std::llround(tps)));
    return {step, {{"validation_metrics/loss", loss}, {"validation_metrics/throughput(tps)", tps}}};
  }

  RankFigures of_;
  int64_t log_freq_;
  double seconds_ = 0, steps_ = 0;  // Since the last line.
};

}  // namespace

View metrics_view(const RankFigures& figures, int64_t log_freq) { return Metrics(figures, log_freq); }

}  // namespace scoria::torchtitan
