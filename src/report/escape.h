#pragma once

// Users' text, made safe for where it goes.

#include <string>
#include <string_view>

namespace scoria::inline reporting {

// Valid UTF-8 without a terminal's escape sequences. Other control characters, but for tab and newline, become U+FFFD.
std::string printable(std::string_view text);
// The same, with spaces for those two.
std::string one_line(std::string_view text);

// For elements and quoted attributes, of HTML too.
std::string xml_text(std::string_view text);
// For a line or a table's cell.
std::string markdown_text(std::string_view text);
// A fenced block that the text cannot close.
std::string markdown_block(std::string_view text);
// For a cell of tab-separated values, which a spreadsheet must not take for a formula or a quoted field.
std::string cell_text(std::string_view text);
// For one word of a shell command.
std::string shell_word(std::string_view text);
// Short, with no slash, and different for different texts.
std::string file_name_for(std::string_view text);

}  // namespace scoria::inline reporting
