#pragma once

namespace scoria::inline base {

// From now on Ctrl-C, SIGTERM, SIGHUP and SIGUSR1 do not end the program, which must ask for them.
void catch_interrupts();
// The last of those signals to have come, or 0.
int interrupt_received();

}  // namespace scoria::inline base
