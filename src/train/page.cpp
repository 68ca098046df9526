#include "train/page.h"

#include "base/line_follower.h"
#include "report/escape.h"
#include "report/header.h"
#include "report/plot.h"
#include "train/events.h"

namespace scoria::inline train {
namespace {

constexpr size_t kMostPoints = 512, kMostCurves = 24, kMostKernels = 20;

// The means of equal spans of steps, which double whenever there are too many.
class ThinnedCurve {
 public:
  void add(int64_t step, double value) {
    // A resumed run repeats what followed its checkpoint.
    if (step <= last_step_) sums_.erase(sums_.lower_bound(step / span_), sums_.end());
    sums_[(last_step_ = step) / span_].add({1, static_cast<double>(step), value});
    if (sums_.size() <= kMostPoints) return;
    span_ *= 2;
    for (const auto& [place, sum] : std::exchange(sums_, {})) sums_[place / 2].add(sum);
  }

  std::string html(const std::string& name) const {
    Series series{"", sums_.size() > 1 ? Series::Form::line : Series::Form::dots, Tone::good};
    for (const auto& [place, sum] : sums_) series.points.push_back({sum.steps / sum.count, sum.values / sum.count});
    return Plot{name, "step", "", /*is_x_whole=*/true, {}, {series}}.html();
  }

 private:
  struct Sum {
    double count = 0, steps = 0, values = 0;

    void add(const Sum& more) { *this = {count + more.count, steps + more.steps, values + more.values}; }
  };

  std::map<int64_t, Sum> sums_;
  int64_t span_ = 1, last_step_ = -1;
};

// Empty for a number that only counts.
std::string title_of(const std::string& name) {
  if (name == "loss") return "Training loss";
  if (name == "seconds") return "Seconds for a step";
  for (const std::string prefix : {"reported/", "metrics/"}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  const bool is_score = name == "validation/loss" || name == "validation/auc" || name == "validation/recall";
  return is_score ? "Validation " + name.substr(name.find('/') + 1) : "";
}

std::string curves_html(const Path& events) {
  std::map<std::string, ThinnedCurve> curves;
  LineFollower lines(events);
  while (const std::optional<std::string> line = lines.next()) {
    const Json event = try_parse_json(*line);
    const bool has_step =
        event.contains("step") && event["step"].is_number_unsigned() && event["step"].get<uint64_t>() <= INT64_MAX;
    if (!has_step || !event.value("event", Json()).is_string()) continue;
    // A run that began afresh in the same folder.
    if (event["event"] == "start" && event["step"] == 0) curves.clear();
    const Plotted plotted = numbers_of(event);
    for (const auto& [name, value] : plotted.scalars) {
      const std::string title = title_of(name);
      if (!title.empty() && (curves.size() < kMostCurves || curves.contains(title) || name.starts_with("validation")))
        curves[title].add(plotted.step, value);
    }
  }
  const auto loss = curves.extract(title_of("loss"));
  std::string html = loss ? loss.mapped().html(loss.key()) : "";
  for (const auto& [title, curve] : curves) html += curve.html(title);
  return html;
}

}  // namespace

std::string page_of_run(const Path& events, const Json& result, const std::string& device, const Trace& trace) {
  Table header = header_table(header_of_host()), results, kernels = trace.by_kernel();
  header.rows.push_back({"Device", device});
  for (const auto& [key, value] : result.items()) {
    if (value.is_structured() || value.is_null() || key == "format") continue;
    results.rows.push_back({key, value.is_string()         ? value.get<std::string>()
                                 : value.is_number_float() ? fmt::format("{:.6g}", value.get<double>())
                                                           : to_text(value)});
  }
  kernels.rows.resize(std::min(kernels.rows.size(), kMostKernels));
  return html_page("Training: " + result.value("status", ""),
                   header.html() + curves_html(events) + "<h2>The slowest kernels</h2>\n" +
                       (kernels.rows.empty() ? "<p>The run ended before its third step, which is the one timed.</p>\n"
                                             : kernels.html()) +
                       "<h2>Result</h2>\n" + results.html());
}

}  // namespace scoria::inline train
