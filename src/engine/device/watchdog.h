#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/error.h"

namespace scoria::inline device {

// Ends the process unless it is destroyed in time, for the calls into libraries that cannot be polled.
class Watchdog {
 public:
  // An empty `message` is not printed.
  Watchdog(double seconds, std::string message, ExitStatus status = ExitStatus::failed);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  bool is_dismissed_ = false;
  std::thread thread_;
};

}  // namespace scoria::inline device
