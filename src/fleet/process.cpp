#include "fleet/process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/environment.h"
#include "base/error.h"
#include "base/host.h"

namespace scoria {
namespace {

std::vector<std::string> merged_environment(const std::map<std::string, std::string>& additions) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!additions.contains(std::string(*entry, std::strcspn(*entry, "=")))) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : additions) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1, nullptr);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::string captured(int descriptor) {
  std::string text(::lseek(descriptor, 0, SEEK_END), '\0');
  text.resize(std::max<ssize_t>(::pread(descriptor, text.data(), text.size(), 0), 0));
  return text;
}

}  // namespace

std::string ProcessResult::ending() const {
  if (timed_out) return "timed out";
  if (signal != 0) return fmt::format("was ended by signal {} ({})", signal, ::strsignal(signal));
  return fmt::format("exited with status {}", exit_code);
}

Process::Process(const Command& command) {
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> environment = merged_environment(command.environment);
  const std::vector<char*> argv = null_terminated(arguments);
  const std::vector<char*> envp = null_terminated(environment);
  // Files in memory, not pipes: a child never blocks on output that nobody is reading yet.
  output_ = ::memfd_create("output", MFD_CLOEXEC);
  errors_ = ::memfd_create("errors", MFD_CLOEXEC);
  std::array<int, 2> exec_error{-1, -1};
  if (output_ >= 0 && errors_ >= 0 && ::pipe2(exec_error.data(), O_CLOEXEC) == 0) id_ = ::fork();
  int cause = errno;
  if (id_ == 0) {
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    ::dup2(output_, STDOUT_FILENO);
    ::dup2(errors_, STDERR_FILENO);
    if (command.directory.empty() || ::chdir(command.directory.c_str()) == 0)
      ::execvpe(argv[0], argv.data(), envp.data());
    cause = errno;
    (void)!::write(exec_error[1], &cause, sizeof cause);
    ::_exit(127);
  }
  ::close(exec_error[1]);
  ssize_t reported = 0;
  while (id_ > 0 && (reported = ::read(exec_error[0], &cause, sizeof cause)) < 0 && errno == EINTR) {
  }
  ::close(exec_error[0]);
  if (id_ > 0 && reported <= 0) return;
  if (id_ > 0) ::waitpid(id_, nullptr, 0);
  ::close(output_);
  ::close(errors_);
  errno = cause;
  fail("cannot start {}: {}", arguments[0], system_error_text());
}

Process::~Process() {
  if (id_ > 0) {
    ::kill(-id_, SIGKILL);
    ::waitpid(id_, nullptr, 0);
  }
  ::close(output_);
  ::close(errors_);
}

void Process::send_signal(int signal) const {
  if (id_ > 0) ::kill(id_, signal);
}

ProcessResult Process::wait(double timeout_seconds) {
  if (id_ <= 0) fail("a process was waited for twice");
  const double deadline = scaled_timeout(timeout_seconds);
  const Stopwatch clock;
  ProcessResult result;
  int status = 0;
  for (pid_t ended = 0; (ended = ::waitpid(id_, &status, WNOHANG)) != id_;) {
    if (ended < 0 && errno != EINTR) fail("cannot wait for a child process: {}", system_error_text());
    if (!result.timed_out && clock.seconds() > deadline) {
      result.timed_out = true;
      ::kill(-id_, SIGKILL);
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(std::clamp(clock.seconds() / 50, 0.0005, 0.02)));
  }
  id_ = -1;
  if (WIFEXITED(status)) result.exit_code = WEXITSTATUS(status);
  if (WIFSIGNALED(status)) result.signal = WTERMSIG(status);
  result.output = captured(output_);
  result.errors = captured(errors_);
  return result;
}

}  // namespace scoria
