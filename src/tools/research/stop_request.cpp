#include "tools/research/stop_request.h"

#include <array>

#include "base/host.h"
#include "base/interrupts.h"

namespace scoria::research {

void StopRequest::check() const {
  if (std::error_code error; interrupt_received() != 0 || std::filesystem::exists(file_, error)) throw Stopped();
}

ProcessResult StopRequest::wait_for(Process& process) const {
  for (;; Process::await_any(std::array{&process}, 0.1)) {
    check();
    if (std::optional<ProcessResult> result = process.poll()) return std::move(*result);
  }
}

void StopRequest::pause(double seconds) const {
  const Stopwatch clock;
  while (clock.seconds() < seconds) {
    check();
    Process::await_any({}, seconds - clock.seconds());
  }
}

}  // namespace scoria::research
