// From a raw table to a CSV of predictions, by way of `convert --like` and `infer`.
#include <fmt/ranges.h>

#include "base/environment.h"
#include "base/outputs.h"
#include "base/text.h"
#include "data/row_lines.h"
#include "data/written_number.h"
#include "interop/paddlerec/tables.h"
#include "report/escape.h"

namespace scoria::paddlerec {
namespace {

constexpr const char* kRole = "table of rec predict";

// A number such as -7 is no formula.
std::string csv_cell(std::string_view text) {
  const bool is_formula = text.find_first_of("=+-@") == 0 && !plain_number(text);
  const std::string cell = (is_formula ? "'" : "") + std::string(text);
  return cell.find_first_of(",\"\r\n") == std::string::npos ? cell : "\"" + replace_all(cell, "\"", "\"\"") + "\"";
}

// Those that were asked for, or else the first that told the training rows apart.
std::vector<std::string> id_columns(const PredictOptions& options, const Encoding& encoding, const CellReader& table) {
  std::vector<std::string> names = listed_columns(options.ids, table);
  for (const Column& column : encoding.columns) {
    if (names.empty() && column.reason == kDiffersInEveryRow && table.find(column.name)) names.push_back(column.name);
  }
  return names;
}

}  // namespace

Outcome predict(ModelOptions model, const PredictOptions& options) {
  const Path given = options.reading.like, out = options.out;
  std::error_code error;
  const bool is_folder = std::filesystem::is_directory(given, error);
  const Path folder = is_folder ? given : std::filesystem::absolute(given).parent_path();
  if (!std::filesystem::exists(folder / kEncodingFile, error))
    refuse("{}: expected a folder that scoria rec convert wrote, or a config in one", given.string());
  require_replaceable(out, kRole, {options.reading.files.begin(), options.reading.files.end()});
  const TemporaryDirectory work(scoria_home() / "work");
  ConvertOptions reading = options.reading;
  reading.like = folder;
  reading.out = work / "rows";
  reading.reads_labels = false;
  Encoding encoding = Encoding::load(folder);
  encoding.time.clear();
  const Tables tables(reading, encoding, Encoder(encoding).names().at(0));
  const std::vector<std::string> ids = id_columns(options, encoding, tables.first());
  convert(reading);
  model.config = is_folder ? given / "config.yaml" : given;
  model.overrides.insert(model.overrides.end(), {"runner.test_data_dir=" + reading.out, "runner.infer_labels=False",
                                                 "runner.print_interval=1000000"});
  const std::vector<Path> scores{work / "scores"};
  infer(model, {scores[0], work / "report.html"});

  if (out.has_parent_path()) make_directories(out.parent_path());
  AtomicFile file(out);
  std::string text = ids.empty() ? "row," : "";
  for (const std::string& name : ids) text += csv_cell(name) + ",";
  for (const Label& label : encoding.labels) text += csv_cell(label.name) + ",";
  text.back() = '\n';
  RowLines lines(scores);
  tables.for_each_row(ids, [&](const TableRow& row) {
    if (ids.empty()) text += fmt::format("{},", row.number + 1);
    for (const Cell& cell : row.cells) text += csv_cell(cell.text) + ",";
    if (!lines.read_next([&](std::string_view line) { text += replace_all(std::string(line), "\t", ",") + "\n"; }))
      fail("a table has changed while it was read");
    if (text.size() > size_t{1} << 20) file.write(std::exchange(text, {}));
  });
  file.write(text);
  file.commit();
  remember_output(out, kRole);
  return {fmt::format("{}: {}\n", out.string(), count_of(tables.rows(), "prediction")),
          to_text({{"predictions", out.string()}, {"rows", tables.rows()}})};
}

}  // namespace scoria::paddlerec
