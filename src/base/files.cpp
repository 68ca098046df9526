#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>

#include "base/console.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/host.h"

namespace scoria::inline base {
namespace {

Descriptor open_to_read(const Path& path) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) refuse("{}: cannot read: {}", path.string(), system_error_text());
  return file;
}

[[noreturn]] void fail_to_write(const Path& path) {
  fail_to_store("{}: cannot write: {}", path.string(), system_error_text());
}

void write_at(int descriptor, uint64_t offset, std::string_view bytes, const Path& path) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write(path);
    bytes.remove_prefix(written);
    offset += written;
  }
}

// Not open, if another process holds it.
Descriptor locked_folder(const Path& path) {
  Descriptor folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  return ::flock(folder.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(folder) : Descriptor();
}

// Open, empty and locked, or -1 if another writer has it.
int claim_file(const Path& path) {
  const int file = ::open(path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
  if (file < 0) return -1;
  const bool is_locked = ::flock(file, LOCK_EX | LOCK_NB) == 0;
  if (!is_locked && errno != EWOULDBLOCK) ::unlink(path.c_str());
  // Its last holder may have renamed it between the opening and the lock.
  struct stat opened{}, named{};
  if (is_locked && ::fstat(file, &opened) == 0 && ::lstat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino &&
      opened.st_nlink == 1 && opened.st_uid == ::geteuid() && ::ftruncate(file, 0) == 0)
    return file;
  // A file system that squashes owners would otherwise keep an empty one for good.
  if (is_locked && opened.st_ino == named.st_ino && opened.st_size == 0) ::unlink(path.c_str());
  ::close(file);
  return -1;
}

Path unused_name_beside(const Path& path) {
  return fmt::format("{}.{:08x}.tmp", path.string(), std::random_device()());
}

// What killed processes have left. A folder that is only just made has no lock yet.
void remove_abandoned(const Path& parent, const std::string& stem) {
  constexpr double kLeastAgeSeconds = 60;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(parent, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    struct stat status{};
    if (!name.starts_with(stem) || name.size() != stem.size() + 6 || ::lstat(entry->path().c_str(), &status) != 0 ||
        status.st_uid != ::geteuid() || unix_time() - static_cast<double>(status.st_mtime) < kLeastAgeSeconds)
      continue;
    if (const Descriptor lock = locked_folder(entry->path()); lock.get() >= 0)
      std::filesystem::remove_all(entry->path(), error);
  }
}

}  // namespace

std::string system_error_text() { return std::generic_category().message(errno); }

Descriptor::~Descriptor() {
  if (value_ >= 0) ::close(value_);
}

std::string read_file(const Path& path) {
  const Descriptor file = open_to_read(path);
  std::string contents;
  std::array<char, 1 << 16> buffer;
  while (true) {
    const ssize_t count = ::read(file.get(), buffer.data(), buffer.size());
    if (count == 0) return contents;
    if (count > 0) contents.append(buffer.data(), count);
    if (count < 0 && errno != EINTR) refuse("{}: cannot read: {}", path.string(), system_error_text());
  }
}

std::string read_tail(const Path& path, uint64_t bytes) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const off_t size = std::max<off_t>(::lseek(file.get(), 0, SEEK_END), 0);
  std::string tail(std::min<uint64_t>(size, bytes), '\0');
  tail.resize(std::max<ssize_t>(::pread(file.get(), tail.data(), tail.size(), size - std::ssize(tail)), 0));
  return tail;
}

Descriptor open_to_append(const Path& path) {
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (file.get() < 0) fail_to_write(path);
  return file;
}

// Linux ignores the offset for a file that is open to append.
void append_to_file(const Path& path, std::string_view text) { write_at(open_to_append(path).get(), 0, text, path); }

void make_directories(const Path& path) {
  std::error_code error;
  if (!path.empty()) std::filesystem::create_directories(path, error);
  if (error) fail_to_store("{}: cannot create the folder: {}", path.string(), error.message());
}

bool is_disk_full(const Path& path) {
  constexpr uint64_t kLeastFreeBytes = 64 << 10;
  std::error_code error;
  return std::filesystem::space(path, error).available < kLeastFreeBytes && !error;
}

AtomicFile::AtomicFile(Path path)
    : path_(std::move(path)),
      descriptor_(
          ::open(std::filesystem::absolute(path_).parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666)) {
  // A file with no name vanishes however its writer ends. NFS has no such files.
  if (descriptor_ >= 0) return;
  // The usual name lets a rerun take over what a killed writer has left. A network's lock may not reach other hosts.
  static const std::string host = digest(host_name()).substr(0, 8);
  temporary_ = fmt::format("{}.{}.tmp", path_.string(), host);
  descriptor_ = claim_file(temporary_);
  if (descriptor_ >= 0) return;
  temporary_ = unused_name_beside(path_);
  descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_to_write(path_);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ < 0) return;
  ::unlink(temporary_.c_str());
  ::close(descriptor_);
}

void AtomicFile::write(const void* data, size_t size) {
  write_at(descriptor_, size_, {static_cast<const char*>(data), size}, path_);
  size_ += size;
}

void AtomicFile::overwrite(uint64_t offset, std::string_view bytes) { write_at(descriptor_, offset, bytes, path_); }

void AtomicFile::commit(bool durable) {
  if (durable && ::fsync(descriptor_) != 0) fail_to_write(path_);
  if (temporary_.empty()) {
    // A link cannot replace a file, as a rename can.
    const Path name = unused_name_beside(path_), opened = fmt::format("/proc/self/fd/{}", descriptor_);
    if (::linkat(AT_FDCWD, opened.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) fail_to_write(path_);
    temporary_ = name;
  }
  if (::rename(temporary_.c_str(), path_.c_str()) != 0) fail_to_write(path_);
  ::close(std::exchange(descriptor_, -1));
  if (!durable) return;
  // The rename lasts through a power cut only once the folder is on disk too.
  const int folder = ::open(std::filesystem::absolute(path_).parent_path().c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  ::fsync(folder);
  ::close(folder);
}

void write_file(const Path& path, std::string_view contents, bool durable) {
  AtomicFile file(path);
  file.write(contents);
  file.commit(durable);
}

MappedFile::MappedFile(const Path& path) {
  const Descriptor file = open_to_read(path);
  struct stat status{};
  if (::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) refuse("{}: not a regular file", path.string());
  size_ = status.st_size;
  if (size_ == 0) return;
  data_ = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data_ == MAP_FAILED) fail("{}: cannot map: {}", path.string(), system_error_text());
}

MappedFile::~MappedFile() {
  if (size_ > 0) ::munmap(data_, size_);
}

void MappedFile::release_pages() const { ::madvise(data_, size_, MADV_DONTNEED); }

TemporaryDirectory::TemporaryDirectory(const Path& parent) {
  make_directories(parent);
  // A lock on a network's file system may not be seen by other hosts, so each sweeps only its own.
  const std::string stem = fmt::format("scoria-{}-", digest(host_name()).substr(0, 4));
  remove_abandoned(parent, stem);
  std::string name = (parent / (stem + "XXXXXX")).string();
  if (::mkdtemp(name.data()) == nullptr)
    fail_to_store("{}: cannot create a folder: {}", parent.string(), system_error_text());
  path_ = name;
  lock_ = locked_folder(path_);
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

FileLock::FileLock(const Path& path, Mode mode)
    : descriptor_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to_write(path);
  const int operation = mode == Mode::wait ? LOCK_EX : LOCK_EX | LOCK_NB;
  while (::flock(descriptor_, operation) != 0) {
    if (errno == EWOULDBLOCK) return;
    if (errno == EINTR) continue;
    // Such as Lustre mounted with noflock. The lock only guards against a second command in the same folder.
    if (errno == ENOSYS || errno == EOPNOTSUPP || errno == ENOLCK) {
      if (static std::atomic_flag has_warned; !has_warned.test_and_set())
        warn("{}: this file system has no locks, so start only one command in this folder at a time", path.string());
      break;
    }
    const std::string cause = system_error_text();
    ::close(descriptor_);
    fail("{}: cannot lock: {}", path.string(), cause);
  }
  held_ = true;
}

FileLock::~FileLock() { ::close(descriptor_); }

}  // namespace scoria::inline base
