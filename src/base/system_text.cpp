#include "base/system_text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/environment.h"
#include "base/text.h"

namespace scoria::inline base {

std::string system_text(const Path& file) {
  if (copy_forbids(file, S_IROTH)) return "";
  const Descriptor opened(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 8192> block;
  for (ssize_t bytes = 0; (bytes = ::read(opened.get(), block.data(), block.size())) > 0;)
    text.append(block.data(), bytes);
  std::erase(text, '\0');
  return std::string(trimmed(text));
}

std::optional<double> system_number(const Path& file) {
  const std::string text = system_text(file);
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  return end != text.c_str() ? std::optional(number) : std::nullopt;
}

std::map<std::string, uint64_t> system_fields(const Path& file) {
  std::map<std::string, uint64_t> fields;
  for (const std::string& line : split(system_text(file), '\n')) {
    const size_t end = std::min(line.find_first_of(": \t"), line.size());
    std::string_view value = trimmed(std::string_view(line).substr(std::min(end + 1, line.size())));
    if (value.ends_with(" kB")) value.remove_suffix(3);
    if (const auto number = whole_number<uint64_t>(value)) fields[line.substr(0, end)] = *number;
  }
  return fields;
}

bool copy_forbids(const Path& file, mode_t wanted) {
  struct stat status{};
  if (!environment_variable("SCORIA_SYSROOT") || ::stat(file.c_str(), &status) != 0) return false;
  const bool is_member = status.st_gid == ::getegid() || ::group_member(status.st_gid) != 0;
  const int shift = status.st_uid == ::geteuid() ? 6 : is_member ? 3 : 0;
  return (status.st_mode >> shift & wanted) != wanted;
}

}  // namespace scoria::inline base
