#pragma once

#include <string>

#include "base/text.h"

namespace scoria {

// Paragraphs of random sentences, with accents and curly quotes, all within Windows-1252. It ends in one line end.
std::string sample_text(int paragraphs, unsigned seed = 1);

}  // namespace scoria
