#include "tasks/rows/report.h"

#include <cmath>

#include "base/text.h"
#include "report/html.h"
#include "report/plot.h"

namespace scoria::rows {
namespace {

Series series_of(std::string name, Series::Form form, Tone tone, const Curve& curve) {
  Series series{std::move(name), form, tone};
  for (const auto& [x, y] : curve) series.points.push_back({x, y, fmt::format("{:.4g}, {:.4g}", x, y)});
  return series;
}

Plot against_diagonal(Plot plot, const char* diagonal, const char* name, const Curve& curve, Series::Form form) {
  plot.series = {series_of(diagonal, Series::Form::faint_line, Tone::neutral, {{0, 0}, {1, 1}}),
                 series_of(name, form, Tone::good, curve)};
  return plot;
}

Curve by_epoch(const Json& epochs, const std::string& path) {
  const Json::json_pointer pointer(path);
  Curve curve;
  for (const Json& epoch : epochs) {
    if (epoch.contains(pointer) && epoch[pointer].is_number()) curve.emplace_back(epoch.at("epoch"), epoch[pointer]);
  }
  return curve;
}

// Empty if no epoch has the metric.
std::string learning_curves(const SavedRun& run, const Json& scored, const std::string& metric,
                            const std::string& title) {
  Plot plot{.title = title + " by epoch", .x_label = "epoch", .y_label = title, .is_x_whole = true};
  for (const auto& [name, tone, curve] : {std::tuple{"training", Tone::neutral, by_epoch(run.epochs, "/" + metric)},
                                          {"validation", Tone::doubtful, by_epoch(run.epochs, "/validation/" + metric)},
                                          {"test", Tone::good, by_epoch(scored, "/" + metric)}}) {
    if (curve.empty()) continue;
    for (const Series::Form form : {Series::Form::line, Series::Form::dots})
      plot.series.push_back(series_of(name, form, tone, curve));
  }
  return plot.series.empty() ? "" : plot.html();
}

}  // namespace

Table table_of_epochs(const Json& epochs) {
  const auto shown = [](const Json& epoch) {
    std::vector<std::pair<std::string, std::string>> cells;
    for (const auto& [key, value] : epoch.items()) {
      if (key == "validation") cells.emplace_back(key, headline_of(value));
      if (key == "linear_model")
        cells.emplace_back(value.contains("rmse") ? "linear regression" : "logistic regression", headline_of(value));
      if (key == "samples" || key == "samples_per_second") {
        cells.emplace_back(key == "samples" ? key : "samples/s",
                           with_commas(std::llround(value.template get<double>())));
      } else if (key == "epoch") {
        cells.emplace_back(key, to_text(value));
      } else if (key.starts_with("auc") || key.starts_with("rmse") || key == "group_auc" || key == "loss" ||
                 key == "calibration" || key == "recall" || key == "ndcg" || key == "hit_rate") {
        cells.emplace_back(key, value.is_number() ? fmt::format("{:.6f}", value.template get<double>()) : "-");
      }
    }
    std::erase_if(cells, [](const auto& cell) { return cell.second == "-"; });
    return cells;
  };
  Table table;
  for (const Json& epoch : epochs) {
    Table::Row& row = table.rows.emplace_back();
    for (const auto& [name, text] : shown(epoch)) {
      const size_t column = std::ranges::find(table.header, name) - table.header.begin();
      if (column == table.header.size()) table.header.push_back(name);
      row.resize(table.header.size());
      row[column] = text;
    }
  }
  for (Table::Row& row : table.rows) row.resize(table.header.size());
  return table;
}

std::string headline_of(const Json& scores) {
  std::string text;
  for (const char* metric : {"auc", "group_auc", "rmse", "loss", "recall", "ndcg", "hit_rate"}) {
    if (scores.contains(metric) && scores[metric].is_number())
      text += fmt::format("{}{} {:.4f}", text.empty() ? "" : ", ", metric, scores[metric].get<double>());
  }
  return text;
}

std::string report_page(const SavedRun& run, const Json& scored, const std::vector<LabelCurves>& curves) {
  std::string page = "<h2>On the test rows</h2>\n" + table_of_epochs(scored).html();
  for (const auto& [label, roc, reliability] : curves) {
    const std::string subject = fmt::format(" of {}, epoch {}", label, to_text(scored.back().at("epoch")));
    if (!roc.empty())
      page += against_diagonal({"ROC curve" + subject, "false positive rate", "true positive rate"}, "chance", "model",
                               roc, Series::Form::line)
                  .html();
    if (reliability.empty()) continue;
    page += against_diagonal({"Calibration" + subject, "mean prediction", "share of positives"}, "calibrated",
                             "bins of predictions", reliability, Series::Form::dots)
                .html();
  }
  page += "<h2>In training</h2>\n" + table_of_epochs(run.epochs).html();
  page += Plot{"Training loss",
               "step",
               "loss",
               true,
               {},
               {series_of("training", Series::Form::line, Tone::neutral, run.curve.points())}}
              .html();
  for (const auto& [metric, title] : {std::pair{"auc", "AUC"}, {"loss", "Loss"}, {"recall", "Recall"}})
    page += learning_curves(run, scored, metric, title);
  Table settings{{"key", "value"}};
  for (const auto& [key, value] : run.settings.items())
    settings.rows.push_back({key, value.is_string() ? value.get<std::string>() : to_text(value)});
  return html_page(run.model, page + "<h2>Settings</h2>\n" + settings.html());
}

}  // namespace scoria::rows
