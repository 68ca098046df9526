#pragma once

// How much the readers take. docs/limits.md lists these for users.

#include <cstddef>

namespace scoria::inline base {

// Files that are read whole, once they are decompressed.
constexpr size_t kMostSettingsBytes = 32 << 20;
constexpr size_t kMostYamlBytes = 1 << 20;  // yaml-cpp needs hundreds of bytes for each.
constexpr size_t kMostTokenizerBytes = 128 << 20;
constexpr size_t kMostResultBytes = 512 << 20;

// Files that are read a line at a time.
constexpr size_t kLongestRow = 16 << 20;
constexpr size_t kLongestDocument = 256 << 20;
constexpr size_t kMostColumns = 100000;

// Copying, comparing or printing a value recurses.
constexpr size_t kDeepestJson = 64;
// An object that keeps its keys' order takes quadratic time to fill.
constexpr size_t kMostOrderedKeys = 10000;

}  // namespace scoria::inline base
