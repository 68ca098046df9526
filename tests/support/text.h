#pragma once

#include <string>

namespace scoria {

// Paragraphs of random sentences, with accents and curly quotes, all within Windows-1252. It ends in one line end.
std::string sample_text(int paragraphs, unsigned seed = 1);

std::string replace_all(std::string text, const std::string& from, const std::string& to);

}  // namespace scoria
