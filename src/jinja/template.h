#pragma once

// The Jinja of chat templates, as transformers sets it up: trim_blocks, lstrip_blocks, loop controls, its own tojson,
// raise_exception, strftime_now and {% generation %}. What it lacks, it refuses by name.

#include <memory>
#include <vector>

#include "base/json.h"

namespace scoria::jinja {

struct Node;

struct Rendered {
  std::string text;
  // The first byte and the end of each {% generation %}. None if one was in a macro, where it has no place yet.
  std::vector<std::pair<size_t, size_t>> generated;
};

// Both refuse with the template's line.
class Template {
 public:
  explicit Template(std::string_view source);
  Rendered render(const Json& variables) const;

 private:
  std::shared_ptr<const Node> root_;
};

}  // namespace scoria::jinja
