#pragma once

// Pages that need no other file, no network and no script.

#include <cstdint>
#include <string>
#include <vector>

namespace scoria::inline reporting {

// `title` is text, and `body` is HTML.
std::string html_page(const std::string& title, const std::string& body);

enum class Tone : uint8_t { good, bad, doubtful, neutral };
const char* class_of(Tone tone);
// A word on its colour.
std::string key_html(Tone tone, const std::string& text);
// Of a unified diff.
std::string diff_html(const std::string& diff);

struct TimelineBar {
  std::string lane, label, detail;
  double start = 0, seconds = 0;
  Tone tone = Tone::neutral;
};

// A row for each lane, in the order of `lanes` and then of first use. Times count from the first bar.
std::string timeline_html(std::vector<std::string> lanes, const std::vector<TimelineBar>& bars);
std::string legend_html(const std::vector<std::pair<Tone, std::string>>& entries);

}  // namespace scoria::inline reporting
