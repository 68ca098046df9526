#include "support/text.h"

#include <array>
#include <random>

namespace scoria {

std::string sample_text(int paragraphs, unsigned seed) {
  constexpr std::array kSubjects{"The miller", "A café owner", "Nobody", "The 12 crows", "She"};
  constexpr std::array kVerbs{"counted", "didn't want", "painted", "asked for", "lost"};
  constexpr std::array kObjects{"the “old” boat", "1904 stones", "a naïve plan", "the river", "€5"};
  std::mt19937 random(seed);
  std::string text;
  for (int paragraph = 0; paragraph < paragraphs; ++paragraph) {
    if (paragraph > 0) text += '\n';
    for (auto lines = 1 + random() % 4; lines > 0; --lines) {
      for (const auto& words : {kSubjects, kVerbs, kObjects})
        text.append(words.at(random() % words.size())).append(" ");
      text += "today.\n";
    }
  }
  return text;
}

}  // namespace scoria
