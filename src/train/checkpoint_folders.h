#pragma once

// Checkpoints that are folders. A kill at any moment leaves each whole or absent.

#include <functional>

#include "base/files.h"

namespace scoria {

// Where a checkpoint is written before it is published.
inline Path partial_folder_of(Path checkpoint) { return checkpoint.concat(".partial"); }

// Gives the partial folder its name, in place of any that had it.
void publish_folder(const Path& checkpoint);
void discard_folder(const Path& checkpoint);
// Tidies up after a kill. `is_ours` takes a checkpoint's name.
void remove_leftovers(const Path& folder, const std::function<bool(const std::string&)>& is_ours);

// The message of what it throws, for telling the other ranks. Empty if it succeeds.
std::string failure_of(const std::function<void()>& work);

}  // namespace scoria
