#include "base/interrupts.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace scoria {
namespace {

std::atomic<int> received = 0;

}  // namespace

void catch_interrupts() {
  for (const int signal : {SIGINT, SIGTERM}) (void)std::signal(signal, [](int number) { received = number; });
}

int interrupt_received() { return received; }

}  // namespace scoria
