#pragma once

// Parses the lines that docs/rec-data.md describes.

#include <map>
#include <optional>

#include "data/rows.h"

namespace scoria::inline data {

enum class RowFormat : uint8_t { slots, criteo, numbers, own };

constexpr int kCriteoSlots = 26, kCriteoCounts = 13;

// Slots that any model takes.
constexpr std::string_view kWeightSlot = "sample_weight", kGroupSlot = "group_id";

// Without a byte-order mark. Empty if it is blank.
std::string_view line_content(std::string_view line);
// For a message.
std::string quoted_excerpt(std::string_view text);

// Judges by the first line that is not blank, if there is one. Refuses text in none of the formats.
std::optional<RowFormat> format_of_rows(std::string_view text, const RowShape& shape, const Path& file);

// That of the first row of all the files.
std::optional<RowFormat> first_format(const RowOptions& options);

// Whole lines of one file, the last with its newline too.
struct TextBlock {
  std::string text;
  Path file;
  int64_t first_line = 1;
  RowFormat format = RowFormat::slots;
};

struct ParsedRows : Rows {
  std::vector<int64_t> lines;                   // Of each row.
  std::map<std::string, std::string> warnings;  // The first of each kind.
};

ParsedRows parse_rows(const TextBlock& block, const RowOptions& options);

// Refuses one that is out of range, unless it may be hashed. The caller adds the place.
int32_t checked_id(std::string_view text, std::string_view slot, const RowOptions& options);
// Below `limit`, and not the shape's.
int32_t checked_id(std::string_view text, std::string_view slot, const RowOptions& options, int64_t limit);

}  // namespace scoria::inline data
