// Byte 0 of a slot's file is its lease. A waiter locks the byte whose offset is the time when it came, so the queue is
// the locks before one's own. It renews that in a new range for each period, and only two periods count: so a waiter
// that is suspended holds nobody up for long.
#include "fleet/leases.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/interrupts.h"
#include "base/text.h"

namespace scoria::inline fleet {
namespace {

// Times are in microseconds.
constexpr int64_t kPeriod = 5000000, kPeriods = 512;
constexpr int kTimeBits = 53;
constexpr size_t kLongestNote = 1024;
// The locks that this process's ancestors hold for it, separated by commas.
constexpr const char* kInherited = "SCORIA_LEASED";

int64_t now() { return static_cast<int64_t>(1e6 * unix_time()); }
int64_t start_of(int64_t period) { return (period % kPeriods + 1) << kTimeBits; }

// These belong to an open file and not to a process, so they pass to a keeper and conflict within one process too.
bool set_lock(const Descriptor& file, short type, int64_t start, int64_t length) {
  struct flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
  if (::fcntl(file.get(), F_OFD_SETLK, &lock) == 0) return true;
  if (errno == EAGAIN || errno == EACCES) return false;
  fail("{}: cannot lock: {}; set SCORIA_LOCK_DIR to a local folder", lock_directory().string(), system_error_text());
}

bool is_locked(const Descriptor& file, int64_t start, int64_t length) {
  struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
  return ::fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// What one user makes here, every other must be able to use. They can also leave links, which are not followed.
Descriptor open_shared(const Path& path) {
  constexpr int kFlags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  // The kernel refuses O_CREAT on another user's file in a sticky folder.
  int file = ::open(path.c_str(), kFlags);
  if (file < 0 && errno == ENOENT) {
    make_directories(path.parent_path().parent_path());
    const mode_t mask = ::umask(0);
    ::mkdir(path.parent_path().c_str(), 01777);
    file = ::open(path.c_str(), kFlags | O_CREAT | O_EXCL, 0666);
    ::umask(mask);
    if (file < 0 && errno == EEXIST) file = ::open(path.c_str(), kFlags);
  }
  if (file < 0)
    fail("{}: cannot open: {}\nSCORIA_LOCK_DIR must name a folder that all users of this node can write.",
         path.string(), system_error_text());
  return Descriptor(file);
}

Descriptor open_if_there(const std::string& name) {
  return Descriptor(::open((lock_directory() / name).c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

std::string note_in(const Descriptor& file) {
  std::array<char, kLongestNote> text{};
  return std::string(trimmed(
      {text.data(), static_cast<size_t>(std::max<ssize_t>(::pread(file.get(), text.data(), text.size(), 0), 0))}));
}

// Padded, so that it replaces the last one in a single write.
bool write_note(const Descriptor& file, std::string text) {
  text.resize(kLongestNote, ' ');
  return ::pwrite(file.get(), text.data(), text.size(), 0) == std::ssize(text);
}

void allow_more_open_files(size_t more) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::clamp<rlim_t>(more + 256, limit.rlim_cur, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

Path lock_directory() { return environment_variable("SCORIA_LOCK_DIR").value_or("/var/tmp/scoria-locks"); }

std::string quarantine_of(const std::string& key) { return note_in(open_if_there(key + ".quarantine")); }

bool is_leased(const std::string& key) { return is_locked(open_if_there(key + ".lease0"), 0, 1); }

void set_quarantine(const std::string& key, const std::string& reason) {
  // The file stays, since only its owner could remove it.
  const Path file = lock_directory() / (key + ".quarantine");
  if (!write_note(open_shared(file), reason.empty() ? "" : fmt::format("{}: {}", utc_text(unix_time()), reason)))
    fail_to_store("{}: cannot write: {}", file.string(), system_error_text());
}

Leases::Leases(const Slots& slots)
    : slots_(slots), identity_(fmt::format("user {}, process {} on {}", ::geteuid(), ::getpid(), host_name())) {
  const std::vector<std::string> inherited = split(environment_variable(kInherited).value_or(""), ',');
  allow_more_open_files(4 * std::max(slots.all().size(), allowed_cpus().size()));
  for (const JobSlot& slot : slots.all()) {
    std::vector<LockFile>& files = files_.emplace_back();
    for (const std::string& lock : slot.locks) {
      // Inside a lease, its slots are shared out again through files of their own.
      const Path path = lock_directory() / fmt::format("{}.lease{}", lock, std::ranges::count(inherited, lock));
      files.push_back({path, open_shared(path)});
    }
  }
}

SlotNumbers Leases::healthy(const LeaseRequest& request) const {
  SlotNumbers numbers = request.among;
  if (slots_.are_gpus() && !request.takes_all)
    std::erase_if(numbers, [&](int slot) { return !quarantine_of(slots_[slot].name).empty(); });
  return numbers;
}

bool Leases::can_grant(const LeaseRequest& request) const {
  return request.count == 0 || !slots_.best_linked(healthy(request), request.count).empty();
}

bool Leases::is_free(int slot) const {
  const int64_t period = now() / kPeriod;
  return std::ranges::none_of(files_[slot], [&](const LockFile& file) {
    return is_locked(file.for_asking, 0, 1) || is_locked(file.for_asking, start_of(period), ticket_) ||
           is_locked(file.for_asking, start_of(period - 1), ticket_);
  });
}

std::optional<Lease> Leases::lock(const SlotNumbers& numbers, const LeaseRequest& request) const {
  Lease lease;
  lease.slots_ = numbers;
  for (const int slot : numbers) {
    for (const LockFile& file : files_[slot]) {
      if (!set_lock(lease.locks_.emplace_back(open_shared(file.path)), F_WRLCK, 0, 1)) return std::nullopt;
    }
  }
  // Its last holder may have quarantined one a moment ago.
  if (healthy({.among = numbers, .takes_all = request.takes_all}) != numbers) return std::nullopt;
  for (const Descriptor& file : lease.locks_) write_note(file, fmt::format("{} ({})", request.holder, identity_));
  return lease;
}

std::optional<Lease> Leases::try_take(const LeaseRequest& request) {
  if (request.count == 0) return Lease();
  if (ticket_ == 0) ticket_ = now();
  const SlotNumbers usable = healthy(request);
  SlotNumbers free;
  std::ranges::copy_if(usable, std::back_inserter(free), [&](int slot) { return is_free(slot); });
  SlotNumbers chosen =
      request.takes_all ? (free == usable ? free : SlotNumbers()) : slots_.best_linked(free, request.count);
  // A set on one fabric is worth waiting for.
  if (!request.takes_all && !slots_.share_a_fabric(chosen) &&
      slots_.share_a_fabric(slots_.best_linked(usable, request.count)))
    chosen.clear();
  std::optional<Lease> lease = chosen.empty() ? std::nullopt : lock(chosen, request);
  lease ? leave_queue() : stand_in_queue(usable);
  return lease;
}

void Leases::stand_in_queue(const SlotNumbers& numbers) {
  const int64_t period = now() / kPeriod;
  if (period == period_ && numbers == queued_for_) return;
  for (const int slot : slots_.numbers()) {
    const bool is_wanted = std::ranges::count(numbers, slot) > 0;
    for (const LockFile& file : files_[slot]) {
      if (is_wanted) set_lock(file.for_asking, F_RDLCK, start_of(period) + ticket_, 1);
      if (period_ >= 0 && (period_ != period || !is_wanted))
        set_lock(file.for_asking, F_UNLCK, start_of(period_) + ticket_, 1);
    }
  }
  period_ = period;
  queued_for_ = numbers;
}

void Leases::leave_queue() {
  for (const int slot : queued_for_) {
    for (const LockFile& file : files_[slot]) set_lock(file.for_asking, F_UNLCK, 0, 0);
  }
  queued_for_.clear();
  ticket_ = 0;
  period_ = -1;
}

double Leases::patience() const { return std::clamp(1e-6 * static_cast<double>(now() - ticket_) / 20, 0.0005, 0.1); }

std::optional<Lease> Leases::take(const LeaseRequest& request, const std::function<void()>& meanwhile) {
  const Stopwatch clock;
  for (bool has_told = false; interrupt_received() == 0; Process::await_any({}, patience())) {
    if (std::optional<Lease> lease = try_take(request)) return lease;
    if (!request.takes_all && !can_grant(request))
      fail("too many GPUs are quarantined to lease {}; scoria jobs slots says why", request.count);
    if (clock.seconds() > 1 && !std::exchange(has_told, true))
      note("waiting for {}; scoria jobs slots shows who has them", count_of(request.count, "slot"));
    if (meanwhile) meanwhile();
  }
  leave_queue();
  return std::nullopt;
}

void Leases::lend(const Lease& lease, Command& command) const {
  slots_.confine(lease.slots(), command);
  for (const Descriptor& lock : lease.locks_) command.held.push_back(lock.get());
  std::vector<std::string> locks = split(environment_variable(kInherited).value_or(""), ',');
  for (const int slot : lease.slots()) locks.insert(locks.end(), slots_[slot].locks.begin(), slots_[slot].locks.end());
  command.environment[kInherited] = fmt::format("{}", fmt::join(locks, ","));
}

std::string Leases::holder_of(int slot) const {
  for (const LockFile& file : files_[slot]) {
    if (!is_locked(file.for_asking, 0, 1)) continue;
    const std::string holder = note_in(file.for_asking);
    return holder.empty() ? "unknown" : holder;
  }
  return "";
}

}  // namespace scoria::inline fleet
