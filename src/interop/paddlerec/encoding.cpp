#include "interop/paddlerec/encoding.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/formats.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/text_reader.h"
#include "data/yaml_file.h"

namespace scoria::paddlerec {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Column, name, reason, is_dense, is_sparse, is_numeric, is_id, marks_missing,
                                   takes_log, mean, deviation, first_id, categories, separator, length)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Label, name, positive, counts, mean, deviation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(History, target, list, separator, length)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Encoding, labels, missing_words, decimal_marks, columns, histories, time, user,
                                   group, weight, mean_weight)

namespace {

// Format 1 has one label and no lists.
Json from_first_format(const Json& stored) {
  Json record = Encoding{{{stored.at("label"), stored.at("positive"), stored.at("label_counts")}}};
  record.update(stored);
  for (Json& column : record.at("columns")) {
    column.emplace("is_id", false);
    column.update({{"separator", 0}, {"length", 1}});
  }
  return record;
}

bool is_whole(const Encoding& encoding) {
  const auto has_target = [&](const History& history) {
    const auto target = std::ranges::find(encoding.columns, history.target, &Column::name);
    return target != encoding.columns.end() && target->is_sparse && history.length > 0;
  };
  const auto is_written = [](const Column& column) {
    return column.is_dense || (column.is_sparse && !column.categories.empty());
  };
  return !encoding.labels.empty() && std::ranges::any_of(encoding.columns, is_written) &&
         std::ranges::all_of(encoding.histories, has_target) &&
         (!encoding.builds_histories() || !encoding.user.empty());
}

}  // namespace

std::vector<std::string> Encoding::label_slots() const {
  if (labels.size() == 1 && !labels[0].is_number()) return {"click"};
  std::vector<std::string> slots;
  for (const Label& label : labels) {
    const bool is_plain = label.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz_0123456789") == std::string::npos &&
                          std::isalpha(static_cast<unsigned char>(label.name[0])) != 0 &&
                          !label.name.starts_with("label_") && !yaml_truth(label.name) &&
                          label.name != "dense_feature" && label.name != kWeightSlot && label.name != kGroupSlot;
    slots.push_back(is_plain ? label.name : fmt::format("label_{}", slots.size() + 1));
  }
  return slots;
}

int64_t Encoding::dense_count() const { return std::ranges::count_if(columns, &Column::is_dense); }

int64_t Encoding::table_rows() const {
  return std::max<int64_t>(columns.back().first_id + std::ssize(columns.back().categories), 2);
}

void Encoding::save(const Path& folder) const { write_file(folder / kEncodingFile, kColumnsFormat.stamped(*this)); }

Encoding Encoding::load(const Path& folder) {
  const Path file = folder / kEncodingFile;
  try {
    const Json stored = kColumnsFormat.read(file);
    Encoding encoding = stored.at("format") == 1 ? from_first_format(stored) : stored;
    if (is_whole(encoding)) return encoding;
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

double weight_in(const Cell& cell) {
  cell.reader.require_clear_mark(cell.column);
  const double weight = cell.number().value_or(-1);
  if (weight < 0 || !std::isfinite(weight))
    refuse("{}: the weight {} is no finite number from 0", cell.place(), quoted_excerpt(cell.text));
  return weight;
}

Encoder::Encoder(const Encoding& encoding, bool has_labels, bool has_weights)
    : encoding_(encoding),
      has_labels_(has_labels),
      has_weights_(has_weights && !encoding.weight.empty()),
      label_slots_(encoding.label_slots()) {
  for (const Column& column : encoding.columns) {
    if (!column.is_dense && !column.is_sparse) continue;
    used_.push_back(&column);
    names_.push_back(column.name);
    auto& ids = ids_.emplace_back();
    for (int64_t i = 0; i < std::ssize(column.categories); ++i) ids[column.categories[i]] = column.first_id + i;
  }
  const auto also = [&](const std::string& name, bool is_wanted) {
    if (is_wanted && !name.empty() && place_of(name) == names_.size()) names_.push_back(name);
  };
  for (const History& history : encoding.histories) also(history.list, true);
  for (const Label& label : encoding.labels) also(label.name, has_labels);
  also(encoding.user, encoding.builds_histories());
  also(encoding.group, has_labels);
  also(encoding.weight, has_weights_);
}

int64_t Encoder::id_of(size_t column, const std::string& category) const {
  const auto found = ids_[column].find(category);
  return found != ids_[column].end() ? found->second : 0;
}

std::string Encoder::user_in(std::span<const Cell> cells) const {
  return Column{.is_id = true}.category(cells[place_of(encoding_.user)]);
}

std::vector<int64_t> Encoder::event_in(std::span<const Cell> cells) const {
  std::vector<int64_t> ids;
  const Label& label = encoding_.labels[0];
  if (!has_labels_ || (!label.is_number() && label.value_of(cells[place_of(label.name)]) == 0)) return ids;
  for (const History& history : encoding_.histories) {
    const size_t target = place_of(history.target);
    if (history.list.empty()) ids.push_back(id_of(target, used_[target]->category(cells[target])));
  }
  return ids;
}

std::string Encoder::labels_in(std::span<const Cell> cells) const {
  std::string words;
  for (size_t i = 0; const Label& label : encoding_.labels)
    words += fmt::format(" {}:{}", label_slots_[i++], static_cast<float>(label.value_of(cells[place_of(label.name)])));
  if (has_weights_)
    words += fmt::format(" {}:{}", kWeightSlot,
                         static_cast<float>(weight_in(cells[place_of(encoding_.weight)]) / encoding_.mean_weight));
  const std::string group =
      encoding_.group.empty() ? "" : Column{.is_id = true}.category(cells[place_of(encoding_.group)]);
  return group.empty() ? words : fmt::format("{} {}:{:x}", words, kGroupSlot, hash64(group));
}

std::string Encoder::encode(std::span<const Cell> cells, const std::vector<int64_t>& events) {
  std::string line = has_labels_ ? labels_in(cells) : "";
  const auto end = std::back_inserter(line);
  for (size_t i = 0; i < used_.size(); ++i) {
    if (!used_[i]->is_dense) continue;
    if (cells[i].is_missing()) ++filled_[used_[i]->name];
    fmt::format_to(end, " dense_feature:{}", static_cast<float>(used_[i]->dense_value(cells[i])));
  }
  size_t slot = 0;
  const auto add = [&](size_t column, std::span<const std::string> categories) {
    for (const std::string& category : categories) fmt::format_to(end, " {}:{}", slot, id_of(column, category));
  };
  for (size_t i = 0; i < used_.size(); ++i) {
    if (ids_[i].empty()) continue;
    ++slot;
    const Column& column = *used_[i];
    std::vector<std::string> categories = column.separator != 0 ? column.categories_in(cells[i], column.separator)
                                                                : std::vector{column.category(cells[i])};
    // An empty list gets the id of the unknown, so that no line is blank.
    if (categories.empty()) fmt::format_to(end, " {}:0", slot);
    add(i, std::span(categories).first(std::min<size_t>(categories.size(), column.length)));
  }
  const auto built = static_cast<size_t>(std::ranges::count(encoding_.histories, "", &History::list));
  for (size_t of_event = 0; const History& history : encoding_.histories) {
    ++slot;
    if (history.list.empty()) {
      for (size_t i = of_event++; i < events.size(); i += built) fmt::format_to(end, " {}:{}", slot, events[i]);
      continue;
    }
    const size_t target = place_of(history.target);
    const std::vector<std::string> items =
        used_[target]->categories_in(cells[place_of(history.list)], history.separator);
    add(target, std::span(items).last(std::min<size_t>(items.size(), history.length)));
  }
  return line.substr(1) + "\n";
}

}  // namespace scoria::paddlerec
