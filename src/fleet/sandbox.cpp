#include "fleet/sandbox.h"

#include <fcntl.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "base/error.h"

namespace scoria::inline fleet {
namespace {

constexpr rlim_t kMostBytesWritten = rlim_t{1} << 30;

constexpr std::array kHarmlessVariables{
    "PATH",         "HOME",         "TMPDIR",        "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CPLUS_INCLUDE_PATH",
    "ASAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS", "LSAN_OPTIONS"};

// They touch only this process's memory, signals and clock.
constexpr std::array kHarmlessCalls{
    "brk",          "munmap",       "mprotect",        "mremap",      "madvise",         "futex",
    "rt_sigaction", "rt_sigreturn", "rt_sigprocmask",  "sigaltstack", "restart_syscall", "clock_gettime",
    "gettimeofday", "time",         "clock_nanosleep", "nanosleep",   "pause",           "sched_yield",
    "getrandom",    "getpid",       "gettid",          "exit",        "exit_group"};

class SystemCallFilter {
 public:
  SystemCallFilter() : context_(::seccomp_init(SCMP_ACT_ERRNO(EPERM)), ::seccomp_release) {
    check(context_ ? ::seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_TSYNC, 1) : -ENOMEM);
  }

  void answer(const char* call, uint32_t action, const std::vector<scmp_arg_cmp>& conditions = {}) {
    check(::seccomp_rule_add_array(context_.get(), action, ::seccomp_syscall_resolve_name(call), conditions.size(),
                                   conditions.data()));
  }
  void allow(const char* call) { answer(call, SCMP_ACT_ALLOW); }
  // The kernel reads only the low half of an int's register.
  void allow_if(const char* call, unsigned argument, uint32_t value, uint32_t mask = UINT32_MAX) {
    answer(call, SCMP_ACT_ALLOW, {{argument, SCMP_CMP_MASKED_EQ, mask, value}});
  }
  void load() { check(::seccomp_load(context_.get())); }

 private:
  static void check(int status) {
    if (status < 0) fail("cannot confine the recipe with seccomp: {}", std::strerror(-status));
  }

  std::unique_ptr<void, void (*)(scmp_filter_ctx)> context_;
};

void lower_limit(int resource, rlim_t most) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, most);
  if (::setrlimit(resource, &limit) != 0) fail("cannot confine the recipe: {}", std::strerror(errno));
}

}  // namespace

std::vector<std::string> private_variables() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (std::ranges::count(kHarmlessVariables, name) == 0) names.push_back(name);
  }
  return names;
}

// A library's code first runs inside dlopen, so the filter must be in place before the library is opened, and it cannot
// see a path. Instead, one descriptor is left free and none can be closed: dlopen takes it, and every later open fails.
void enter_sandbox(int answer) {
  const int library = ::dup(answer);
  ::close(library);
  lower_limit(RLIMIT_NOFILE, library + 1);
  lower_limit(RLIMIT_FSIZE, kMostBytesWritten);
  lower_limit(RLIMIT_CORE, 0);

  SystemCallFilter filter;
  for (const char* call : kHarmlessCalls) filter.allow(call);
  filter.allow_if("openat", 2, O_RDONLY | O_CLOEXEC);
  filter.answer("close", SCMP_ACT_ERRNO(0));
  for (const char* call : {"read", "pread64", "lseek"}) filter.allow_if(call, 0, library);
  filter.allow_if("mmap", 4, library);
  filter.allow_if("mmap", 3, MAP_ANONYMOUS, MAP_ANONYMOUS);
  // glibc 2.33 to 2.38 makes fstat by the second.
  filter.allow("fstat");
  filter.allow_if("newfstatat", 3, AT_EMPTY_PATH);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO, answer}) {
    for (const char* call : {"write", "writev"}) filter.allow_if(call, 0, stream);
  }
  filter.allow_if("tgkill", 0, ::getpid());  // For abort().
  filter.load();
}

}  // namespace scoria::inline fleet
