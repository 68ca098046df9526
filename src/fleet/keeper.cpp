#include "fleet/keeper.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <csignal>
#include <cstring>
#include <string_view>

#include "base/host.h"

namespace scoria::inline fleet {
namespace {

// Freeing a large GPU allocation takes seconds. Longer than this, and the process is caught in its driver.
constexpr double kStuckSeconds = 30;
// With no parent, nobody waits for an orderly end.
constexpr double kOrphanGraceSeconds = 0.5;

int number_at(std::string_view text) {
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// Calls visit(the folder's descriptor, name, number). opendir would allocate.
template <class Visit>
void for_each_number_in(const char* path, Visit visit) {
  const int folder = ::open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  alignas(dirent64) std::array<char, 8192> entries{};
  for (long bytes = 0; (bytes = ::syscall(SYS_getdents64, folder, entries.data(), entries.size())) > 0;) {
    for (long at = 0; at < bytes;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
      if (const int number = number_at(entry->d_name); number >= 0) visit(folder, entry->d_name, number);
      at += entry->d_reclen;
    }
  }
  ::close(folder);
}

// Calls visit(process, its group).
template <class Visit>
void for_each_child(Visit visit) {
  for_each_number_in("/proc", [&](int folder, const char* name, int process) {
    std::array<char, 256> text{};
    std::string_view("/stat").copy(&text[std::string_view(name).copy(text.data(), 32)], 5);
    const int file = ::openat(folder, text.data(), O_RDONLY | O_CLOEXEC);
    const ssize_t bytes = ::read(file, text.data(), text.size());
    ::close(file);
    // "id (name) state parent group", where the name can hold anything.
    std::string_view fields(text.data(), std::max<ssize_t>(bytes, 0));
    fields.remove_prefix(std::min(fields.rfind(')') + 4, fields.size()));
    if (number_at(fields) == ::getpid()) visit(process, number_at(fields.substr(fields.find(' ') + 1)));
  });
}

// In `ps` and for `pkill -f` too, which read the memory that holds the parent's arguments.
void rename_to(const char* name) {
  ::prctl(PR_SET_NAME, name);
  const int file = ::open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
  std::array<char, 4096> start{};
  const ssize_t bytes = ::read(file, start.data(), start.size());
  ::close(file);
  // Not if the program was started through the loader, whose own name comes first.
  if (bytes <= 0 || std::strncmp(start.data(), program_invocation_name, bytes) != 0) return;
  std::memset(program_invocation_name, 0, bytes);
  std::string_view(name).copy(program_invocation_name, bytes - 1);
}

[[noreturn]] void become_child(const KeeperPlan& plan, pid_t parents_group, int error_pipe) {
  ::setpgid(0, plan.output < 0 ? parents_group : 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (plan.output >= 0) {
    ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    ::dup2(plan.output, STDOUT_FILENO);
    ::dup2(plan.errors, STDERR_FILENO);
  }
  if (!plan.cpus.empty()) ::sched_setaffinity(0, plan.cpus.size_bytes(), plan.cpus.data());
  // The program ignores these, and a child would inherit that.
  for (const int signal : {SIGPIPE, SIGXFSZ}) (void)std::signal(signal, SIG_DFL);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  // So that the child's own PATH is the one searched.
  environ = plan.environment;
  if (*plan.directory == '\0' || ::chdir(plan.directory) == 0) ::execvp(plan.arguments[0], plan.arguments);
  const int cause = errno;
  (void)!::write(error_pipe, &cause, sizeof cause);
  ::_exit(127);
}

class Keeper {
 public:
  explicit Keeper(const KeeperPlan& plan) : plan_(plan) {}

  void run() {
    start_child();
    // Other children's leases and sockets, and the parent's streams, must not stay open here.
    for_each_number_in("/proc/self/fd", [&](int folder, const char*, int descriptor) {
      if (descriptor != folder && descriptor != plan_.socket && std::ranges::count(plan_.held, descriptor) == 0)
        ::close(descriptor);
    });
    send_report();
    sigset_t of_children;
    ::sigemptyset(&of_children);
    ::sigaddset(&of_children, SIGCHLD);
    events_ = {{{::signalfd(-1, &of_children, SFD_NONBLOCK), POLLIN, 0}, {plan_.socket, POLLIN, 0}}};
    while (reap()) {
      if (clock_.seconds() >= kill_time_) signal_tree(SIGKILL);
      if (clock_.seconds() > kill_time_ + kStuckSeconds && !std::exchange(report_.is_stuck, true)) send_report();
      await_event();
    }
    if (!report_.is_stuck) send_report();
  }

 private:
  void start_child() {
    const pid_t parents_group = ::getpgrp();
    // What kills the parent by its group or its name must spare the keeper.
    ::setpgid(0, 0);
    rename_to("keeper");
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    (void)std::signal(SIGCHLD, SIG_DFL);
    std::array<int, 2> error_pipe{-1, -1};
    report_.child = ::pipe2(error_pipe.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
    if (report_.child < 0) report_.start_error = errno;
    if (report_.child == 0) become_child(plan_, parents_group, error_pipe[1]);
    ::close(error_pipe[1]);
    (void)!::read(error_pipe[0], &report_.start_error, sizeof report_.start_error);
  }

  void send_report() const { ::send(plan_.socket, &report_, sizeof report_, MSG_NOSIGNAL); }

  // Whether any process is left.
  bool reap() {
    bool has_just_ended = false;
    int status = 0;
    pid_t ended = 0;
    while ((ended = ::waitpid(-1, &status, WNOHANG)) > 0) {
      if (ended != report_.child) continue;
      report_.status = status;
      has_just_ended = has_ended_ = true;
    }
    if (ended < 0) return false;
    // With no group of its own, what the child leaves can be reached only now.
    if (has_just_ended && plan_.output < 0 && std::isfinite(kill_time_)) signal_tree(SIGTERM);
    if (has_just_ended) end_tree(plan_.grace_seconds);
    return true;
  }

  // Those further down come up to the keeper as their parents die.
  void signal_tree(int signal) const {
    bool has_group = false;
    for_each_child([&](int process, int group) {
      has_group |= group == report_.child;
      if (group != report_.child) ::kill(process, signal);
    });
    if (has_group) ::kill(-report_.child, signal);
  }

  void end_tree(double grace_seconds) {
    if (grace_seconds > 0 && !std::isfinite(kill_time_)) signal_tree(SIGTERM);
    kill_time_ = std::min(kill_time_, clock_.seconds() + grace_seconds);
  }

  void await_event() {
    const bool is_ending = std::isfinite(kill_time_);
    ::poll(events_.data(), events_.size(), is_ending && !report_.is_stuck ? 10 : 1000);
    signalfd_siginfo ignored{};
    (void)!::read(events_[0].fd, &ignored, sizeof ignored);
    if (events_[1].revents == 0) return;
    int order = 0;
    if (::recv(plan_.socket, &order, sizeof order, 0) <= 0) {
      events_[1].fd = -1;
      end_tree(std::min(plan_.grace_seconds, kOrphanGraceSeconds));
    } else if (order == kEndTheTree) {
      end_tree(plan_.grace_seconds);
    } else if (!has_ended_) {
      ::kill(report_.child, order);
    }
  }

  const KeeperPlan& plan_;
  KeeperReport report_;
  std::array<pollfd, 2> events_{};
  Stopwatch clock_;
  double kill_time_ = INFINITY;
  bool has_ended_ = false;
};

}  // namespace

void keep(const KeeperPlan& plan) {
  Keeper(plan).run();
  // Not through the C library, where a sanitizer would wait for the threads that the fork left behind.
  ::syscall(SYS_exit_group, 0);
  __builtin_unreachable();
}

}  // namespace scoria::inline fleet
