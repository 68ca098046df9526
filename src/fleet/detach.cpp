#include "fleet/detach.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/console.h"
#include "base/error.h"
#include "base/text.h"

namespace scoria::inline fleet {
namespace {

// A caller that reads a pipe to its end would otherwise wait for the work.
void close_inherited(std::span<const int> kept) {
  std::vector<int> open;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored))
    open.push_back(whole_number<int>(entry.path().filename().string()).value_or(-1));
  for (const int descriptor : open) {
    if (descriptor > STDERR_FILENO && std::ranges::count(kept, descriptor) == 0) ::close(descriptor);
  }
}

[[noreturn]] void do_and_exit(int log, std::span<const int> kept, const std::function<void()>& work) {
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  ::dup2(log, STDOUT_FILENO);
  ::dup2(log, STDERR_FILENO);
  close_inherited(kept);
  try {
    work();
  } catch (const std::exception& error) {
    note("error: {}", error.what());
    ::_exit(1);
  }
  ::_exit(0);
}

}  // namespace

void run_detached(const Path& log, std::span<const int> kept_descriptors, const std::function<void()>& work) {
  const Descriptor output = open_to_append(log);
  const pid_t child = ::fork();
  if (child == 0) {
    ::setsid();
    const pid_t grandchild = ::fork();
    if (grandchild == 0) do_and_exit(output.get(), kept_descriptors, work);
    ::_exit(grandchild < 0 ? errno : 0);
  }
  int status = 0;
  while (child > 0 && ::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (child > 0 && status == 0) return;
  if (child > 0) errno = WEXITSTATUS(status);
  fail("cannot start a process: {}", system_error_text());
}

}  // namespace scoria::inline fleet
