#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace scoria::inline base {

using Path = std::filesystem::path;

// The system's words for the current errno.
std::string system_error_text();

// An open file, closed on destruction.
class Descriptor {
 public:
  explicit Descriptor(int value = -1) : value_(value) {}
  ~Descriptor();
  Descriptor(Descriptor&& other) noexcept : value_(std::exchange(other.value_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }

  int get() const { return value_; }

 private:
  int value_;
};

std::string read_file(const Path& path);
// At most its last `bytes`. Empty if it cannot be read.
std::string read_tail(const Path& path, uint64_t bytes);
// Makes the file if it is not there.
Descriptor open_to_append(const Path& path);
void append_to_file(const Path& path, std::string_view text);
void make_directories(const Path& path);
// Whether the disk that holds it has next to no room.
bool is_disk_full(const Path& path);

// Writes beside `path` and renames on commit, so that readers, a crash or a full disk never see part of a file.
class AtomicFile {
 public:
  explicit AtomicFile(Path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  uint64_t size() const { return size_; }
  void write(const void* data, size_t size);
  void write(std::string_view text) { write(text.data(), text.size()); }
  // Replaces bytes already written, for a header that is known last.
  void overwrite(uint64_t offset, std::string_view bytes);
  // `durable` also waits for the disk. A cache, whose entries are verified when read, can do without.
  void commit(bool durable = true);

 private:
  Path path_;
  Path temporary_;
  uint64_t size_ = 0;
  int descriptor_ = -1;
};

void write_file(const Path& path, std::string_view contents, bool durable = true);

// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return {static_cast<const char*>(data_), size_}; }
  // Lets go of the pages read so far. They come back when read again.
  void release_pages() const;

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

// A new folder, removed with its contents on destruction, or after a kill by a later one in the same place.
class TemporaryDirectory {
 public:
  explicit TemporaryDirectory(const Path& parent = std::filesystem::temp_directory_path());
  ~TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;

  const Path& path() const { return path_; }
  Path operator/(const Path& name) const { return path_ / name; }

 private:
  Path path_;
  Descriptor lock_;
};

// An exclusive lock between processes, which the kernel releases if its holder dies.
class FileLock {
 public:
  enum class Mode { wait, try_once };
  explicit FileLock(const Path& path, Mode mode = Mode::wait);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  bool held() const { return held_; }
  // The lock lasts while any process has this open.
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
  bool held_ = false;
};

}  // namespace scoria::inline base
