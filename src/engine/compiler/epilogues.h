#pragma once

// On a GPU, moves generated work into the library operation that it follows.

#include <span>

#include "engine/compiler/open_group.h"

namespace scoria::inline compiler {

class EpilogueFinder {
 public:
  EpilogueFinder(const Function& function, const std::vector<Statement>& statements, const Storage& storage,
                 const gpu::Architecture& gpu);

  // `run` has the kernels between the last of `groups`, a library operation, and the next one. Those that are taken
  // leave it: an epilogue of vectors joins the operation, and those of rows follow it in `groups`.
  void take(std::vector<OpenGroup>& groups, std::vector<OpenGroup>& run) const;

 private:
  bool can_move(const OpenGroup& open, const OpenGroup& matmul, std::span<const OpenGroup> passed) const;
  void take_only_reader(OpenGroup& matmul, OpenGroup& open, std::span<const OpenGroup> passed) const;
  int64_t row_length(const Statement& operation, int result, const OpenGroup& open) const;
  bool is_needed_beyond(const OpenGroup& open, int buffer) const;
  void set_readers_apart(const Statement& library, int result, std::vector<OpenGroup>& run) const;
  void take_rows(std::vector<OpenGroup>& groups, std::vector<OpenGroup>& run) const;

  const Function& function_;
  const Storage& storage_;
  const gpu::Architecture& gpu_;
  std::vector<int> readers_;  // Statements, by buffer.
};

}  // namespace scoria::inline compiler
