#include "base/line_follower.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

namespace scoria::inline base {

std::optional<std::string> LineFollower::next() {
  for (size_t searched = 0;;) {
    const std::string_view rest = std::string_view(text_).substr(start_, kLongestLine);
    const size_t end = rest.find_first_of(endings_, searched);
    if (end != std::string_view::npos || rest.size() == kLongestLine) {
      start_ += end == std::string_view::npos ? rest.size() : end + 1;
      return std::string(rest.substr(0, end));
    }
    searched = rest.size();
    if (!read_more()) return std::nullopt;
  }
}

bool LineFollower::read_more() {
  const Descriptor file(::open(file_.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 1 << 16> block;
  const ssize_t bytes = file.get() < 0 ? 0 : ::pread(file.get(), block.data(), block.size(), offset_);
  if (bytes <= 0) return false;
  text_.erase(0, std::exchange(start_, 0)).append(block.data(), bytes);
  offset_ += bytes;
  return true;
}

}  // namespace scoria::inline base
