#include "interop/paddlerec/log.h"

#include <array>
#include <ctime>

#include "base/console.h"
#include "base/host.h"
#include "base/text.h"
#include "tasks/rows/report.h"

namespace scoria::paddlerec {
namespace {

constexpr double kFirstEstimateSeconds = 5, kEstimateSeconds = 60;

// PaddleRec spaces each kind of line in its own way. `form` takes a name and a value.
std::string metrics_text(const Json& event, const char* form) {
  std::string text;
  for (const auto& [name, value] : event["metrics"].items())
    text += fmt::format(fmt::runtime(name == "log_loss" ? "{}:{:.6f}," : form), name, value.get<double>());
  return text;
}

std::string pace_text(const Json& event, int decimals) {
  const auto of = [&](const char* key) { return event["pace"][key].get<double>(); };
  return fmt::format(
      " avg_reader_cost: {:.5f} sec, avg_batch_cost: {:.5f} sec, avg_samples: {:.5f}, ips: {:.{}f} ins/s",
      of("reading_seconds"), of("batch_seconds"), of("batch_samples"), of("samples_per_second"), decimals);
}

// Empty if it has none.
std::string line_of(const Json& event, const rows::ModelFacts& model) {
  const std::string kind = event["event"];
  const int64_t epoch = event.value("epoch", 0), batch = event.value("batch", int64_t{0});
  const double seconds = event.value("seconds", 0.0);
  const bool retrieves = model.shape.is_retrieval();
  const char* scored_form = retrieves ? "{}: {:.5f}, " : "{}: {:.6f},";
  if (kind == "step")
    return fmt::format("epoch: {}, batch_id: {}, {}{}:{},{}", epoch, batch, metrics_text(event, "{}:{:.6f}, "),
                       model.loss_name, event["loss"].get<float>(), pace_text(event, 5));
  if (kind == "epoch")
    return fmt::format("epoch: {} done, {}{}:{}, epoch time: {:.2f} s", epoch, metrics_text(event, "{}: {:.6f},"),
                       model.loss_name, event["last_loss"].get<float>(), seconds);
  if (kind == "scoring")
    return fmt::format("epoch: {}, batch_id: {}, {}{}", epoch, batch, metrics_text(event, scored_form),
                       retrieves ? fmt::format("speed: {:.2f} ins/s", event["pace"]["samples_per_second"].get<double>())
                                 : pace_text(event, 2));
  if (kind == "scored")
    return fmt::format("epoch: {} done, {}{}epoch time: {:.2f} s", epoch, metrics_text(event, scored_form),
                       retrieves ? "" : " ", seconds);
  if (kind == "validation") return fmt::format("validation after epoch {}: {}", epoch, rows::headline_of(event));
  return kind == "checkpoint" ? "Already save model in " + event["path"].get<std::string>() : "";
}

}  // namespace

void log_line(const std::string& text) {
  const auto milliseconds = static_cast<int64_t>(1000 * unix_time());
  const std::time_t time = milliseconds / 1000;
  std::tm parts{};
  std::array<char, 32> date{};
  const size_t length = std::strftime(date.data(), date.size(), "%F %T", ::localtime_r(&time, &parts));
  note("{},{:03} - INFO - {}", std::string_view(date.data(), length), milliseconds % 1000, text);
}

View log_view(const rows::ModelFacts& model) {
  return [&model, clock = Stopwatch(), next_estimate = kFirstEstimateSeconds](const Json& event) mutable {
    if (const std::string line = line_of(event, model); !line.empty()) log_line(line);
    if (event.value("epoch_share", 0.0) > 0 && clock.seconds() >= next_estimate) {
      next_estimate = clock.seconds() + kEstimateSeconds;
      log_line(fmt::format("{:.0f}% of this epoch is read; about {} of training left",
                           100 * event["epoch_share"].get<double>(), format_duration(event["remaining_seconds"])));
    }
    return numbers_of(event);
  };
}

}  // namespace scoria::paddlerec
