#include "interop/paddlerec/encoding.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/formats.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/text_reader.h"
#include "data/written_number.h"

namespace scoria::paddlerec {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Column, name, reason, is_dense, is_sparse, is_numeric, is_id, marks_missing,
                                   takes_log, mean, deviation, first_id, categories)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Encoding, label, positive, label_counts, missing_words, decimal_marks, columns)

std::string label_value(std::string_view text) {
  std::string word = column_name(text);
  // The census tables end their test rows with a full stop.
  if (word.size() > 1 && word.ends_with('.')) word.pop_back();
  if (word == "true" || word == "false") return word == "true" ? "1" : "0";
  const std::optional<double> number = written_number(word, word.find(',') == std::string::npos ? '.' : ',');
  return number ? fmt::format("{}", *number + 0.0) : word;
}

std::string label_in(const Cell& cell) {
  std::string value = label_value(cell.text);
  // "None" is a fair name for a class.
  if ((cell.is_missing() && value != "none") || value == "nan") refuse("{}: the label is missing", cell.place());
  return value;
}

std::string listed_labels(const std::map<std::string, int64_t>& counts) {
  constexpr int kMostShown = 8;
  std::string text;
  for (int shown = 0; const auto& [value, rows] : counts) {
    if (shown++ == kMostShown) return text + ", ...";
    text += fmt::format("{}{} ({})", text.empty() ? "" : ", ", quoted_excerpt(value), count_of(rows, "row"));
  }
  return text;
}

int64_t Encoding::dense_count() const { return std::ranges::count_if(columns, &Column::is_dense); }

int64_t Encoding::slot_count() const {
  return std::ranges::count_if(columns, [](const Column& column) { return !column.categories.empty(); });
}

int64_t Encoding::table_rows() const {
  return std::max<int64_t>(columns.back().first_id + std::ssize(columns.back().categories), 2);
}

void Encoding::save(const Path& folder) const { write_file(folder / kEncodingFile, kColumnsFormat.stamped(*this)); }

Encoding Encoding::load(const Path& folder) {
  const Path file = folder / kEncodingFile;
  const auto is_written = [](const Column& column) {
    return column.is_dense || (column.is_sparse && !column.categories.empty());
  };
  try {
    Json record = kColumnsFormat.read(file);
    for (Json& column : record.at("columns")) column.emplace("is_id", false);  // That key is optional.
    Encoding encoding = record;
    if (std::ranges::any_of(encoding.columns, is_written)) return encoding;
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): refused below.
  }
  refuse("{}: damaged, or not written by scoria rec convert", file.string());
}

std::string encoding_digest_of(const Path& rows) {
  std::error_code error;
  const Path folder = std::filesystem::weakly_canonical(std::filesystem::absolute(rows), error).parent_path();
  if (std::filesystem::exists(folder / kEncodingDigestFile, error))
    return std::string(trimmed(read_text(folder / kEncodingDigestFile)));
  const Path file = folder.parent_path() / kEncodingFile;
  const bool is_share = std::ranges::count(kShareNames, folder.filename().string()) > 0;
  return is_share && std::filesystem::exists(file, error) ? digest(read_file(file)) : "";
}

Encoder::Encoder(const Encoding& encoding) : encoding_(encoding) {
  for (const Column& column : encoding.columns) {
    if (!column.is_dense && !column.is_sparse) continue;
    used_.push_back(&column);
    auto& ids = ids_.emplace_back();
    for (int64_t i = 0; i < std::ssize(column.categories); ++i) ids[column.categories[i]] = column.first_id + i;
  }
}

std::vector<std::string> Encoder::names() const {
  std::vector<std::string> names(used_.size());
  std::ranges::transform(used_, names.begin(), &Column::name);
  return names;
}

bool Encoder::is_positive(const Cell& label) const {
  const std::string value = label_in(label);
  if (encoding_.label_counts.size() < kMostLabelValues && !encoding_.label_counts.contains(value)) {
    const std::string known = listed_labels(encoding_.label_counts);
    if (encoding_.label_counts.size() == 2)
      refuse("{}: the label {} is neither of the training rows', {}; write it as they do", label.place(),
             quoted_excerpt(label.text), known);
    warn_about(label.reader.table().path(),
               fmt::format("the label {} counts as 0; the training rows have only {}", quoted_excerpt(value), known));
  }
  return value == encoding_.positive;
}

std::string Encoder::encode(std::span<const Cell> cells) {
  std::string line = cells.size() > used_.size() ? fmt::format(" click:{:d}", is_positive(cells.back())) : "";
  const auto end = std::back_inserter(line);
  for (size_t i = 0; i < used_.size(); ++i) {
    if (!used_[i]->is_dense) continue;
    if (cells[i].is_missing()) ++filled_[used_[i]->name];
    fmt::format_to(end, " dense_feature:{}", static_cast<float>(used_[i]->dense_value(cells[i])));
  }
  for (size_t i = 0, slot = 0; i < used_.size(); ++i) {
    if (ids_[i].empty()) continue;
    const auto found = ids_[i].find(used_[i]->category(cells[i]));
    fmt::format_to(end, " {}:{}", ++slot, found != ids_[i].end() ? found->second : 0);
  }
  return line.substr(1) + "\n";
}

}  // namespace scoria::paddlerec
