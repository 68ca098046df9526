#pragma once

// Plots as inline SVG, for html_page.

#include <optional>

#include "report/html.h"

namespace scoria::inline reporting {

struct Series {
  enum class Form : uint8_t { line, faint_line, dots, band };
  struct Point {
    double x, y;
    std::string note;  // Shown when a dot is pointed at.
  };

  std::string name;  // For the legend, which lists each once.
  Form form = Form::line;
  Tone tone = Tone::neutral;
  std::vector<Point> points;
  double half_height = 0;  // Of a band.
};

struct Plot {
  std::string title, x_label, y_label;
  bool is_x_whole = false;
  // Lines are cut there, and dots beyond it become hollow ones on the edge.
  std::optional<double> ceiling;
  std::vector<Series> series;

  std::string html() const;
};

}  // namespace scoria::inline reporting
