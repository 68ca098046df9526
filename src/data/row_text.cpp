#include "data/row_text.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/unicode.h"

namespace scoria::inline data {

std::string_view line_content(std::string_view line) {
  line = without_byte_order_mark(line);
  return line.find_first_not_of(" \t") == std::string_view::npos ? std::string_view() : line;
}

std::string quoted_excerpt(std::string_view text) {
  size_t kept = 0;
  std::string shown(first_code_points(text, 40, kept));
  std::ranges::replace_if(shown, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, ' ');
  return fmt::format("'{}{}'", shown, shown.size() < text.size() ? "..." : "");
}

std::optional<RowFormat> format_of_rows(std::string_view text, const RowShape& shape, const Path& file) {
  std::string_view line;
  for (; line.empty() && !text.empty(); text.remove_prefix(text.find('\n') + 1))
    line = line_content(text.substr(0, text.find('\n')));
  if (line.empty()) return std::nullopt;
  const std::string_view first_word = trimmed(line).substr(0, trimmed(line).find_first_of(" \t"));
  if (first_word.find(':') < first_word.find_first_of(",;") || line.find("dense_feature:") != std::string_view::npos)
    return RowFormat::slots;
  if (!shape.line.empty()) return RowFormat::own;
  // One bad cell does not make a header.
  const auto is_word = [](std::string_view cell) {
    return !cell.empty() && (std::isalpha(static_cast<unsigned char>(cell[0])) != 0 || cell[0] == '"');
  };
  const bool has_header = is_word(first_word) && is_word(trimmed(line.substr(line.find_first_of(",;\t") + 1)));
  if (shape.slots == 0 && !has_header) return RowFormat::numbers;
  const bool takes_criteo =
      shape.slots == kCriteoSlots && shape.dense == kCriteoCounts && shape.labels.size() == 1 && shape.fields.empty();
  if (has_header || std::ranges::count(line, '\t') < (takes_criteo ? 1 : kCriteoSlots)) {
    refuse(
        "{}: its first row is {}, which is neither slot text nor raw Criteo\nA table goes through scoria rec convert "
        "first.",
        file.string(), quoted_excerpt(line));
  }
  if (takes_criteo) return RowFormat::criteo;
  refuse("{}: raw Criteo has one label, 13 dense values and 26 slots, but the model takes {}, {} and {}", file.string(),
         shape.labels.size(), shape.dense, shape.slots);
}

int32_t checked_id(std::string_view text, std::string_view slot, const RowOptions& options) {
  return checked_id(text, slot, options, options.shape.ids);
}

int32_t checked_id(std::string_view text, std::string_view slot, const RowOptions& options, int64_t limit) {
  const std::optional<int64_t> id = whole_number<int64_t>(text);
  if (id >= 0 && id < limit) return static_cast<int32_t>(*id);
  if (text.empty()) refuse("slot {}: the id is missing", slot);
  // Id 0 is padding, so nothing is hashed to it.
  if (options.hashes_ids && limit > 1) return static_cast<int32_t>(1 + hash64(text) % (limit - 1));
  refuse("slot {}: the id {} is not from 0 to {}, as a table of {} rows needs\nrunner.hash_ids=True hashes such ids.",
         slot, quoted_excerpt(text), limit - 1, limit);
}

}  // namespace scoria::inline data
