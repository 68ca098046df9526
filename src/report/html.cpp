#include "report/html.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/text.h"
#include "report/escape.h"

namespace scoria::inline reporting {
namespace {

constexpr const char* kStyle = R"(
:root { color-scheme: light dark; }
body { font: 14px/1.5 system-ui, sans-serif; margin: 2em auto; padding: 0 1em; max-width: 90em; }
h1 { font-size: 1.5em; overflow-wrap: anywhere; }
table { border-collapse: collapse; margin: 1.5em 0; }
th, td { text-align: left; vertical-align: top; padding: .2em 1.5em .2em 0; border-bottom: 1px solid #8884; }
.timeline { display: grid; grid-template-columns: max-content 1fr; gap: 3px 1em; margin: 1em 0; }
.lane { position: relative; height: 22px; background: #8881; }
.lane div { position: absolute; height: 100%; min-width: 1px; overflow: hidden; white-space: nowrap; text-indent: 4px;
            font-size: 12px; line-height: 22px; box-shadow: inset 1px 0 #fff8; }
.axis { display: flex; justify-content: space-between; opacity: .7; }
.key { padding: .1em .6em; margin-right: .5em; }
.good { --tone: #1f6fb2; color: #fff; }
.bad { --tone: #c62828; color: #fff; }
.doubtful { --tone: #f2b134; color: #000; }
.neutral { --tone: #6b6b6b; color: #fff; }
.key, .lane div { background: var(--tone); }
h2 { font-size: 1.15em; }
figure { display: inline-block; vertical-align: top; width: 43em; max-width: 100%; margin: 0 1em 0 0; }
svg text { fill: currentColor; font-size: 12px; }
.grid { stroke: #8884; }
polyline { fill: none; stroke: var(--tone); stroke-width: 2; }
polyline.faint { stroke-width: 1; opacity: .3; }
polygon { fill: var(--tone); opacity: .2; }
circle { fill: var(--tone); stroke: var(--tone); }
circle.hollow { fill: transparent; }
pre, blockquote { white-space: pre-wrap; overflow-wrap: anywhere; background: #8881; margin: .5em 0; padding: .6em 1em; }
summary { cursor: pointer; padding: .25em 0; overflow-wrap: anywhere; }
summary .key { display: inline-block; width: 4em; text-align: center; }
ins, del { text-decoration: none; background: #1f6fb233; }
del { background: #c6282833; }
)";

}  // namespace

const char* class_of(Tone tone) { return std::array{"good", "bad", "doubtful", "neutral"}[static_cast<int>(tone)]; }

std::string html_page(const std::string& title, const std::string& body) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{0}</title><style>{1}</style></head>
<body><h1>{0}</h1>
{2}</body></html>
)",
                     xml_text(title), kStyle, body);
}

std::string timeline_html(std::vector<std::string> lanes, const std::vector<TimelineBar>& bars) {
  if (bars.empty()) return "";
  double first = INFINITY, last = -INFINITY;
  for (const TimelineBar& bar : bars) {
    first = std::min(first, bar.start);
    last = std::max(last, bar.start + bar.seconds);
  }
  const double span = std::max(last - first, 1e-3);
  std::map<std::string, std::string> rows;
  for (const TimelineBar& bar : bars) {
    if (!rows.contains(bar.lane) && std::ranges::count(lanes, bar.lane) == 0) lanes.push_back(bar.lane);
    rows[bar.lane] += fmt::format(R"(<div class="{}" style="left:{:.3f}%;width:{:.3f}%" title="{}">{}</div>)",
                                  class_of(bar.tone), 100 * (bar.start - first) / span, 100 * bar.seconds / span,
                                  xml_text(bar.label + "\n" + bar.detail), xml_text(one_line(bar.label)));
  }
  std::string html = "<div class=\"timeline\">\n";
  for (const std::string& lane : lanes)
    html += fmt::format("<div>{}</div><div class=\"lane\">{}</div>\n", xml_text(lane), rows[lane]);
  html += R"(<div></div><div class="axis">)";
  for (int quarter = 0; quarter <= 4; ++quarter)
    html += fmt::format("<span>{}</span>", format_duration(span * quarter / 4));
  return html + "</div></div>\n";
}

std::string key_html(Tone tone, const std::string& text) {
  return fmt::format(R"(<span class="key {}">{}</span>)", class_of(tone), xml_text(text));
}

std::string diff_html(const std::string& diff) {
  std::string html = "<pre>";
  for (const std::string& line : split(printable(diff), '\n')) {
    const bool is_added = line.starts_with('+') && !line.starts_with("+++ ");
    const bool is_removed = line.starts_with('-') && !line.starts_with("--- ");
    html += is_added || is_removed ? fmt::format("<{0}>{1}</{0}>\n", is_added ? "ins" : "del", xml_text(line))
                                   : xml_text(line) + "\n";
  }
  return html + "</pre>\n";
}

std::string legend_html(const std::vector<std::pair<Tone, std::string>>& entries) {
  std::string html = "<p>";
  for (const auto& [tone, meaning] : entries) html += key_html(tone, meaning);
  return html + "</p>\n";
}

}  // namespace scoria::inline reporting
