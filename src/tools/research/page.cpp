#include "tools/research/page.h"

#include <ranges>

#include "report/escape.h"
#include "report/plot.h"
#include "tools/research/summary.h"

namespace scoria::research {
namespace {

using Form = Series::Form;

constexpr size_t kLongestDiff = 1 << 16, kDiscardedCurves = 30;

Tone tone_of(const Round& round) {
  return round.status == kKeep ? Tone::good : round.status == kCrash ? Tone::bad : Tone::neutral;
}

Plot progress_plot(const History& history) {
  const double noise = history.noise_pool(history.rounds.back().device).deviation();
  Series best{"", Form::line, Tone::good}, kept{"kept; the band is ± the noise", Form::dots, Tone::good};
  Series discarded{"discarded", Form::dots, Tone::neutral}, crashed{"crashed", Form::dots, Tone::bad};
  double worst_kept = 0, place = 0;
  for (const Round& round : history.rounds) {
    const std::string note = fmt::format("round {}: {}\n{}", round.number, one_line(round.description), round.reason);
    const bool has_no_score = round.status == kCrash;
    (round.status == kKeep ? kept
     : has_no_score        ? crashed
                           : discarded)
        .points.push_back({place, has_no_score ? INFINITY : round.val_bpb, note});
    if (!best.points.empty()) best.points.push_back({place, best.points.back().y});
    if (round.status == kKeep) {
      best.points.push_back({place, round.val_bpb});
      worst_kept = std::max(worst_kept, round.val_bpb);
    }
    ++place;
  }
  best.points.push_back({place - 0.5, best.points.back().y});
  // A few wild losses would flatten everything else.
  const double ceiling = worst_kept + std::max(0.25 * (worst_kept - history.best().val_bpb), 6 * noise);
  return {"Progress",
          "verdicts, in order (hollow: off the scale)",
          history.protocol.score_name(),
          true,
          ceiling,
          {{"", Form::band, Tone::good, best.points, noise}, best, discarded, crashed, kept}};
}

Plot loss_plot(const History& history) {
  Plot plot{"Training loss", "% of the budget", "loss"};
  const auto add = [&](const Round& round, const char* name, Form form, Tone tone) {
    const auto run = std::ranges::find(history.runs, round.recipe.program, &Run::program);
    if (run == history.runs.end()) return;
    Series& series = plot.series.emplace_back(name, form, tone);
    for (const auto& [progress, loss] : run->curve) series.points.push_back({100 * progress, loss});
  };
  for (const Round& round : std::views::reverse(history.rounds)) {
    if (round.status == kDiscard && plot.series.size() < kDiscardedCurves)
      add(round, "discarded", Form::faint_line, Tone::neutral);
    if (round.status == kKeep && round.number > 0) add(round, "", Form::faint_line, Tone::good);
  }
  add(history.baseline(), "baseline", Form::line, Tone::doubtful);
  if (!plot.series.empty() && !plot.series.back().points.empty()) plot.ceiling = plot.series.back().points[0].y;
  if (history.best().number > 0) add(history.best(), "best", Form::line, Tone::good);
  return plot;
}

std::string round_html(const Workspace& workspace, const Round& round) {
  const Path file = workspace.round_folder(round.number) / "change.diff";
  std::string diff = std::filesystem::exists(file) ? read_file(file) : "";
  diff += read_tail(file.parent_path() / "new-headers.diff", UINT32_MAX);
  if (diff.size() > kLongestDiff) diff = diff.substr(0, kLongestDiff) + "\n(cut here; change.diff has the rest)";
  return fmt::format("<details{}><summary>{} {} &middot; {} &middot; {}</summary><pre>{}</pre>{}</details>\n",
                     round.number == workspace.history().best().number ? " open" : "",
                     key_html(tone_of(round), round.status), round.number,
                     round.status == kCrash ? round.kind : fmt::format("{:.6f}", round.val_bpb),
                     xml_text(one_line(round.description)), xml_text(verdict_text(round, workspace.history().protocol)),
                     diff.empty() ? "" : diff_html(diff));
}

}  // namespace

void write_page(const Workspace& workspace) {
  const auto guard = workspace.hold();
  const History& history = workspace.history();
  const std::vector<Table::Row> standing = standing_of(history);
  std::string body = Table{{}, standing}.html();
  if (!history.rounds.empty()) {
    body += progress_plot(history).html() + loss_plot(history).html();
    if (!history.sample.empty())
      body +=
          fmt::format("<h2>Sampled from the best model</h2><blockquote>{}</blockquote>\n", xml_text(history.sample));
    body += "<h2>Rounds, the latest first</h2>\n";
    for (const Round& round : std::views::reverse(history.rounds)) body += round_html(workspace, round);
  }
  write_file(page_file(workspace), html_page(history.branch, body), false);
}

}  // namespace scoria::research
