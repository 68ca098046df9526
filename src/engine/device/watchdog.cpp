#include "engine/device/watchdog.h"

#include <algorithm>
#include <cstdlib>

#include "base/console.h"
#include "fleet/launcher.h"

namespace scoria::inline device {

Watchdog::Watchdog(double seconds, std::string message, ExitStatus status) {
  // The clock counts nanoseconds in 64 bits.
  const std::chrono::duration<double> limit(std::min(seconds, 1e9));
  thread_ = std::thread([this, limit, message = std::move(message), status] {
    std::unique_lock lock(mutex_);
    if (wake_.wait_for(lock, limit, [this] { return is_dismissed_; })) return;
    if (!message.empty()) note("error: {}", message);
    tell_supervisor({status, /*ends_job=*/true});
    std::_Exit(static_cast<int>(status));
  });
}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    is_dismissed_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

}  // namespace scoria::inline device
