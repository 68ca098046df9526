#include <fcntl.h>

#include <csignal>

#include "cli/commands.h"
#include "engine/device/world_ending.h"

namespace scoria::cli {
namespace {

// Otherwise the next file opened would take a closed stream's place, and get its messages. Writes to these still fail.
void fill_closed_streams() {
  for (int stream = 0; stream < 3; ++stream) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

int run(int argc, char** argv) {
  fill_closed_streams();
  // A closed pipe or a file-size limit then fails the write, which is reported, and does not kill the program.
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);
  return run_to_the_end([&] { return dispatch(argc, argv, all_commands()); });
}

}  // namespace
}  // namespace scoria::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only printing the error itself can still throw.
int main(int argc, char** argv) { return scoria::cli::run(argc, argv); }
