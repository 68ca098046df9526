#include "base/interrupts.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace scoria::inline base {
namespace {

std::atomic<int> received = 0;

}  // namespace

void catch_interrupts() {
  const auto record = [](int number) { received = number; };
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) (void)std::signal(signal, record);
  // Under nohup, a closed terminal must not stop the work.
  if (std::signal(SIGHUP, record) == SIG_IGN) (void)std::signal(SIGHUP, SIG_IGN);
}

int interrupt_received() { return received; }

}  // namespace scoria::inline base
