#include "report/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "report/escape.h"

namespace scoria::inline reporting {
namespace {

constexpr double kWidth = 640, kHeight = 340, kLeft = 66, kRight = 630, kTop = 10, kBottom = 298;

struct Axis {
  double low = INFINITY, high = -INFINITY;

  void include(double value) {
    if (!std::isfinite(value)) return;
    value = std::clamp(value, -1e300, 1e300);
    low = std::min(low, value);
    high = std::max(high, value);
  }
  void pad() {
    if (low > high) low = high = 0;
    // A smaller one would be lost to rounding, and the ticks would never advance.
    const double margin = std::max({high > low ? 0.04 * (high - low) : 0.5, 1e-9 * std::abs(high), 1e-15});
    low -= margin;
    high += margin;
  }
  double share(double value) const { return (value - low) / (high - low); }

  // Multiples of 1, 2 or 5 times a power of ten.
  std::vector<std::pair<double, std::string>> ticks(double least_step) const {
    const double rough = std::max((high - low) / 7, least_step), power = std::pow(10, std::floor(std::log10(rough)));
    const double step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
    const int decimals = std::max(0, -static_cast<int>(std::floor(std::log10(step) + 1e-9)));
    std::vector<std::pair<double, std::string>> marks;
    for (auto count = static_cast<int64_t>(std::ceil(low / step)); static_cast<double>(count) * step <= high; ++count) {
      const double value = static_cast<double>(count) * step;
      marks.emplace_back(value, fmt::format("{:.{}f}", value, decimals));
    }
    return marks;
  }
};

class Canvas {
 public:
  explicit Canvas(const Plot& plot) : plot_(plot) {
    for (const Series& series : plot.series) {
      for (const Series::Point& point : series.points) {
        x_.include(point.x);
        for (const double side : {-series.half_height, series.half_height})
          y_.include(std::min(point.y + side, plot.ceiling.value_or(INFINITY)));
      }
    }
    x_.pad();
    y_.pad();
  }

  std::string frame() const {
    std::string svg;
    for (const auto& [value, text] : y_.ticks(0)) {
      svg += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/><text x="{}" y="{:.1f}" text-anchor="end">{}</text>)",
                         kLeft, y(value), kRight, kLeft - 6, y(value) + 4, text);
    }
    for (const auto& [value, text] : x_.ticks(plot_.is_x_whole ? 1 : 0))
      svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x(value), kBottom + 17, text);
    return svg + fmt::format(R"svg(<text x="{}" y="{}" text-anchor="middle">{}</text>)svg"
                             R"svg(<text transform="translate(12 {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
                             (kLeft + kRight) / 2, kHeight - 5, xml_text(plot_.x_label), (kTop + kBottom) / 2,
                             xml_text(plot_.y_label));
  }

  std::string draw(const Series& series) const {
    const char* tone = class_of(series.tone);
    if (series.form == Series::Form::dots) {
      std::string svg;
      for (const Series::Point& point : series.points) {
        const bool is_beyond = !(point.y <= y_.high);
        svg += fmt::format(R"(<circle class="{}{}" cx="{:.1f}" cy="{:.1f}" r="3.5"><title>{}</title></circle>)", tone,
                           is_beyond ? " hollow" : "", x(point.x), is_beyond ? kTop + 5 : y(point.y),
                           xml_text(point.note));
      }
      return svg;
    }
    std::string points;
    const auto add = [&](const Series::Point& point, double side) {
      if (std::isfinite(point.y)) points += fmt::format("{:.1f},{:.1f} ", x(point.x), y(point.y + side));
    };
    for (const Series::Point& point : series.points) add(point, series.half_height);
    if (series.form != Series::Form::band) {
      return fmt::format(R"(<polyline class="{}{}" points="{}"/>)", tone,
                         series.form == Series::Form::faint_line ? " faint" : "", points);
    }
    std::for_each(series.points.rbegin(), series.points.rend(),
                  [&](const auto& point) { add(point, -series.half_height); });
    return fmt::format(R"(<polygon class="{}" points="{}"/>)", tone, points);
  }

 private:
  double x(double value) const { return kLeft + (kRight - kLeft) * x_.share(value); }
  double y(double value) const { return kBottom - (kBottom - kTop) * y_.share(value); }

  const Plot& plot_;
  Axis x_, y_;
};

}  // namespace

std::string Plot::html() const {
  const Canvas canvas(*this);
  std::string marks;
  std::vector<std::pair<Tone, std::string>> legend;
  std::set<std::string> named{""};
  for (const Series& one : series) {
    if (one.points.empty()) continue;
    marks += canvas.draw(one) + "\n";
    if (named.insert(one.name).second) legend.emplace_back(one.tone, one.name);
  }
  // The inner drawing cuts what passes the frame.
  return fmt::format(R"(<figure><h2>{0}</h2><svg viewBox="0 0 {1} {2}" role="img" aria-label="{0}">{3}
<svg x="{4}" y="{5}" width="{6}" height="{7}" viewBox="{4} {5} {6} {7}">
{8}</svg></svg>{9}</figure>
)",
                     xml_text(title), kWidth, kHeight, canvas.frame(), kLeft, kTop, kRight - kLeft, kBottom - kTop,
                     marks, legend.empty() ? "" : legend_html(legend));
}

}  // namespace scoria::inline reporting
