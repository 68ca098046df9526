#include "fleet/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstring>

#include "base/environment.h"
#include "base/error.h"
#include "fleet/keeper.h"

namespace scoria::inline fleet {
namespace {

std::vector<std::string> merged_environment(const Command& command) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (!command.environment.contains(name) && std::ranges::count(command.unset, name) == 0)
      entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : command.environment) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1, nullptr);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::vector<cpu_set_t> mask_of(const std::vector<int>& cpus) {
  std::vector<cpu_set_t> mask(cpus.empty() ? 0 : std::ranges::max(cpus) / CPU_SETSIZE + 1);
  for (const int cpu : cpus) CPU_SET_S(cpu, mask.size() * sizeof(cpu_set_t), mask.data());
  return mask;
}

// A file in memory, not a pipe: a child never blocks on output that nobody is reading yet. It appends, since Linux does
// not lock such a file's position, and two processes that write at once would overwrite each other.
int new_capture(const char* name) {
  const int file = ::memfd_create(name, MFD_CLOEXEC);
  if (file >= 0) ::fcntl(file, F_SETFL, O_APPEND);
  return file;
}

std::string captured(const Descriptor& file) {
  std::string text(std::max<off_t>(::lseek(file.get(), 0, SEEK_END), 0), '\0');
  text.resize(std::max<ssize_t>(::pread(file.get(), text.data(), text.size(), 0), 0));
  return text;
}

ssize_t receive(const Descriptor& socket, KeeperReport& report, int flags) {
  ssize_t bytes = 0;
  while ((bytes = ::recv(socket.get(), &report, sizeof report, flags)) < 0 && errno == EINTR) {
  }
  // Only that the keeper left an order unread. Its report still follows.
  return bytes < 0 && errno == ECONNRESET ? ::recv(socket.get(), &report, sizeof report, flags) : bytes;
}

void bury(pid_t keeper) {
  while (::waitpid(keeper, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace

std::string ProcessResult::ending() const {
  if (is_stuck) return "could not be killed";
  if (timed_out) return "timed out";
  if (signal != 0) return fmt::format("was ended by signal {} ({})", signal, ::strsignal(signal));
  return fmt::format("exited with status {}", exit_code);
}

Process::Process(const Command& command, double timeout_seconds) : deadline_(scaled_timeout(timeout_seconds)) {
  start_keeper(command);
  KeeperReport report;
  if (receive(socket_, report, 0) <= 0) report.start_error = ECHILD;
  child_ = report.child;
  if (report.start_error == 0) return;
  bury(keeper_);
  std::error_code ignored;
  const bool lacks_folder = !command.directory.empty() && !std::filesystem::is_directory(command.directory, ignored);
  const std::string message = fmt::format("cannot start {}{}: {}", command.arguments[0],
                                          lacks_folder ? " in " + command.directory.string() : "",
                                          std::generic_category().message(report.start_error));
  if (report.child > 0 && report.start_error != ENOMEM) throw BadCommand(message);
  fail("{}", message);
}

void Process::start_keeper(const Command& command) {
  const auto require = [&](bool is_done) {
    if (!is_done) fail("cannot start {}: {}", command.arguments[0], system_error_text());
  };
  std::vector<std::string> arguments = command.arguments, environment = merged_environment(command);
  std::vector<char*> argv = null_terminated(arguments), envp = null_terminated(environment);
  const std::vector<cpu_set_t> cpus = mask_of(command.cpus);
  KeeperPlan plan{argv.data(), envp.data(), command.directory.c_str(), cpus};
  plan.held = command.held;
  plan.grace_seconds = command.grace_seconds;
  Descriptor log;
  if (!command.log.empty()) {
    log = open_to_append(command.log);
    plan.output = plan.errors = log.get();
  } else if (!command.shares_streams) {
    output_ = Descriptor(plan.output = new_capture("output"));
    errors_ = Descriptor(plan.errors = new_capture("errors"));
    require(plan.output >= 0 && plan.errors >= 0);
  }
  std::array<int, 2> sockets{};
  require(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets.data()) == 0);
  socket_ = Descriptor(sockets[0]);
  const Descriptor keepers_end(plan.socket = sockets[1]);
  sigset_t all, before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  keeper_ = ::fork();
  if (keeper_ == 0) keep(plan);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  require(keeper_ > 0);
}

Process::~Process() {
  if (keeper_ < 0) return;
  stop();
  KeeperReport report;
  receive(socket_, report, 0);
  if (!report.is_stuck) bury(keeper_);
}

void Process::send_signal(int signal) const {
  ::send(socket_.get(), &signal, sizeof signal, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void Process::stop() const { send_signal(kEndTheTree); }

std::optional<ProcessResult> Process::poll() {
  if (keeper_ < 0) fail("a process was waited for twice");
  KeeperReport report;
  const ssize_t bytes = receive(socket_, report, MSG_DONTWAIT);
  if (bytes < 0) {
    if (seconds() >= deadline_ && !std::exchange(has_timed_out_, true)) stop();
    return std::nullopt;
  }
  ProcessResult result{.timed_out = has_timed_out_, .is_stuck = report.is_stuck};
  if (bytes == 0) {
    // The keeper was killed, and the child with it.
    ::kill(-child_, SIGKILL);
    result.signal = SIGKILL;
  } else if (WIFSIGNALED(report.status)) {
    result.signal = WTERMSIG(report.status);
  } else if (!report.is_stuck) {
    result.exit_code = WEXITSTATUS(report.status);
  }
  if (!report.is_stuck) bury(keeper_);
  keeper_ = -1;
  result.output = captured(output_);
  result.errors = captured(errors_);
  return result;
}

ProcessResult Process::wait() {
  for (;; await_any(std::array{this}, INFINITY)) {
    if (std::optional<ProcessResult> result = poll()) return std::move(*result);
  }
}

void Process::await_any(std::span<Process* const> processes, double most_seconds) {
  std::vector<pollfd> sockets;
  // A signal that comes just before the wait is seen this much later.
  double seconds = std::min(most_seconds, 0.25);
  for (const Process* process : processes) {
    sockets.push_back({process->socket_.get(), POLLIN, 0});
    if (!process->has_timed_out_) seconds = std::min(seconds, process->deadline_ - process->seconds());
  }
  const timespec limit{0, static_cast<long>(1e9 * std::max(seconds, 0.0))};
  ::ppoll(sockets.data(), sockets.size(), &limit, nullptr);
}

std::vector<ProcessResult> run_processes(const std::vector<Command>& commands, double timeout_seconds,
                                         size_t most_at_once) {
  std::vector<ProcessResult> results(commands.size());
  std::map<size_t, Process> running;
  for (size_t next = 0; next < commands.size() || !running.empty();) {
    for (; next < commands.size() && running.size() < most_at_once; ++next)
      running.try_emplace(next, commands[next], timeout_seconds);
    std::vector<Process*> processes;
    processes.reserve(running.size());
    for (auto& [number, process] : running) processes.push_back(&process);
    Process::await_any(processes, INFINITY);
    for (auto entry = running.begin(); entry != running.end();) {
      std::optional<ProcessResult> result = entry->second.poll();
      if (result) results[entry->first] = std::move(*result);
      entry = result ? running.erase(entry) : std::next(entry);
    }
  }
  return results;
}

}  // namespace scoria::inline fleet
