#include "rec/log.h"

#include <array>
#include <ctime>
#include <utility>

#include "base/console.h"

namespace scoria::rec {

void log_line(const std::string& text) {
  const auto milliseconds = static_cast<int64_t>(1000 * unix_time());
  const std::time_t time = milliseconds / 1000;
  std::tm parts{};
  std::array<char, 32> date{};
  const size_t length = std::strftime(date.data(), date.size(), "%F %T", ::localtime_r(&time, &parts));
  note("{},{:03} - INFO - {}", std::string_view(date.data(), length), milliseconds % 1000, text);
}

void Pace::count_batch(int64_t samples, double reading_seconds) {
  ++batches_;
  samples_ += static_cast<double>(samples);
  reading_seconds_ += reading_seconds;
}

std::string Pace::take_text(int decimals) {
  const std::string costs = fmt::format(" avg_reader_cost: {:.5f} sec, avg_batch_cost: {:.5f} sec, avg_samples: {:.5f}",
                                        reading_seconds_ / batches_, clock_.seconds() / batches_, samples_ / batches_);
  return fmt::format("{}, ips: {:.{}f} ins/s", costs, take_samples_per_second(), decimals);
}

double Pace::take_samples_per_second() {
  const Pace past = std::exchange(*this, {});
  return past.samples_ / past.clock_.seconds();
}

}  // namespace scoria::rec
