// Splits tables into training, validation and test rows, and writes those with a config.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/console.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/row_text.h"
#include "interop/paddlerec/event_log.h"
#include "interop/paddlerec/lists.h"
#include "interop/paddlerec/output_folder.h"
#include "interop/paddlerec/table_config.h"
#include "report/escape.h"
#include "report/table.h"

namespace scoria::paddlerec {
namespace {

constexpr const char* kRowsFile = "part-0.txt";

// Gathers short lines into large writes.
class LineFile {
 public:
  explicit LineFile(const Path& path) : file_(path) {}

  void add(const std::string& line) {
    constexpr size_t kBufferBytes = 1 << 20;
    if (buffer_.append(line).size() >= kBufferBytes) file_.write(std::exchange(buffer_, {}));
  }

  void commit() {
    file_.write(buffer_);
    file_.commit();
  }

 private:
  AtomicFile file_;
  std::string buffer_;
};

// The config is last, as it makes the folder look whole.
std::vector<Path> files_written(const ConvertOptions& options) {
  if (!options.like.empty()) return {kEncodingDigestFile, kRowsFile};
  std::vector<Path> names{kEncodingFile, kEventsFile};
  for (const char* share : kShareNames) names.push_back(Path(share) / kRowsFile);
  names.emplace_back("config.yaml");
  return names;
}

std::vector<Path> tables_read(const ConvertOptions& options) {
  if (options.files.empty()) refuse("name a table, as in scoria rec convert visits.csv --label bought --out visits");
  std::vector<Path> tables(options.files.begin(), options.files.end());
  if (!options.test.empty()) tables.emplace_back(options.test);
  return tables;
}

class Conversion {
 public:
  explicit Conversion(ConvertOptions options)
      : options_(std::move(options)), out_(options_.out, files_written(options_), tables_read(options_)) {
    if (!options_.like.empty()) encoding_ = Encoding::load(options_.like);
    for (const std::string& word : options_.missing) encoding_.missing_words.push_back(lower_case(word));
  }

  Outcome run() {
    if (options_.labels.empty()) refuse("--label must name the column to predict");
    encoding_.time = column_name(options_.time);
    tables_.emplace(options_, encoding_, column_name(options_.labels[0]));
    encoding_.decimal_marks = tables_->first().written_marks();
    choose_roles();
    choose_labels();
    const std::vector<std::string> names = feature_names();
    encoding_.time.empty() ? tables_->split_by_stride(encoding_.labels[0]) : tables_->split_by_time();
    encoding_.columns =
        guess_columns(names, options_, [&](const RowVisit& visit) { for_each_training_row(names, visit); });
    for (History& history : encoding_.histories) measure_history(history);
    number_categories(encoding_.columns);
    if (encoding_.dense_count() == 0 &&
        std::ranges::all_of(encoding_.columns, [](const Column& column) { return column.categories.empty(); }))
      refuse("{}: no column besides the label has anything to learn from", options_.files[0]);
    if (!encoding_.weight.empty()) measure_weights();
    Encoder encoder(encoding_, /*has_labels=*/true, /*has_weights=*/true);
    const Path folder = out_.draft();
    write_shares(encoder, folder);
    encoding_.save(folder);
    // A model is right only for the ids that it was trained with.
    const std::string name =
        out_.path().filename().string() + "_" + digest(read_file(folder / kEncodingFile)).substr(0, 6);
    write_file(folder / "config.yaml", config_of_table(encoding_, rows_[kTrain], rows_[kValidation] > 0, name));
    out_.publish();
    return describe(encoder);
  }

  Outcome run_like_earlier() {
    const ConvertOptions& o = options_;
    if (!(o.test + o.time + o.user + o.group + o.weight).empty() ||
        o.labels.size() + o.positives.size() + o.dense.size() + o.sparse.size() + o.lists.size() + o.ignored.size() +
                o.histories.size() >
            0)
      refuse(
          "--like takes the columns as they were, and the tables as test rows; leave out the flags that choose those");
    if (!encoding_.builds_histories()) encoding_.time.clear();
    tables_.emplace(options_, encoding_, Encoder(encoding_).names().at(0));
    const bool has_labels = options_.reads_labels && tables_->first().find(encoding_.labels[0].name);
    Encoder encoder(encoding_, has_labels);
    LineFile file(out_.draft() / kRowsFile);
    encode_rows(encoder, [&](Share, const std::string& line) { file.add(line); });
    file.commit();
    write_file(out_.draft() / kEncodingDigestFile, digest(read_file(Path(options_.like) / kEncodingFile)) + "\n");
    out_.publish();
    warn_of_missing(encoder);
    return {fmt::format("{}\nScore them with: scoria rec infer -m {} -o {}{}\n", count_of(tables_->rows(), "row"),
                        shell_word((Path(options_.like) / "config.yaml").string()),
                        shell_word("runner.test_data_dir=" + out_.path().string()),
                        has_labels ? "" : " runner.infer_labels=False"),
            to_text({{"rows", {{"test", tables_->rows()}}}, {"has_labels", has_labels}})};
  }

 private:
  // Empty if it is.
  std::string column_named(const std::string& given) const {
    const TableFile& table = tables_->first().table();
    const std::string name = column_name(given);
    if (!given.empty() && !table.find(name)) refuse_missing_column(table.path(), name, table.columns());
    return name;
  }

  // With the validation rows, which are trained on in the end. The newest ids are only in those.
  void for_each_training_row(const std::vector<std::string>& names, const RowVisit& visit) const {
    tables_->for_each_row(names, [&](const TableRow& row) {
      if (row.share != kTest) visit(row.cells);
    });
  }

  void choose_roles() {
    encoding_.user = column_named(options_.user);
    encoding_.group = column_named(options_.group.empty() ? options_.user : options_.group);
    encoding_.weight = column_named(options_.weight);
    for (const std::string& given : options_.histories) {
      for (const std::string& entry : split(given, ',')) {
        const size_t equals = entry.find('=');
        encoding_.histories.push_back({column_named(entry.substr(equals + 1)),
                                       column_named(entry.substr(0, equals == std::string::npos ? 0 : equals)), 0,
                                       options_.history_length});
      }
    }
    if (encoding_.builds_histories() && (encoding_.user.empty() || encoding_.time.empty()))
      refuse("--history needs --user and --time, to find what came before each row");
  }

  void choose_labels() {
    const std::vector<std::string>& positives = options_.positives;
    if (positives.size() > 1 && positives.size() != options_.labels.size())
      refuse("give --positive once, or once for each --label");
    for (const std::string& given : options_.labels) {
      const std::string name = column_named(given),
                        positive = positives.empty() ? "" : positives[encoding_.labels.size() % positives.size()];
      if (std::ranges::count(encoding_.labels, name, &Label::name) > 0)
        refuse("--label {}: it is given twice", one_line(given));
      encoding_.labels.push_back(
          choose_label(name, positive, options_, tables_->first().table(), [&](const RowVisit& visit) {
            tables_->for_each_row({name}, [&](const TableRow& row) { visit(row.cells); });
          }));
    }
  }

  // Also brings the options' lists of columns into the form of those names.
  std::vector<std::string> feature_names() {
    std::vector<std::string> names = tables_->first().table().columns();
    for (const Label& label : encoding_.labels) std::erase(names, label.name);
    if (names.empty())
      refuse("{}: the label is its only column; if there are more, name their --delimiter", options_.files[0]);
    for (std::vector<std::string>* list : {&options_.dense, &options_.sparse, &options_.lists, &options_.ignored}) {
      for (const std::string& name : * list = listed_columns(*list, tables_->first())) {
        if (std::ranges::count(names, name) == 0) refuse_missing_column(options_.files[0], name, names);
      }
    }
    for (const std::string& name : {encoding_.time, encoding_.weight}) {
      if (!name.empty() && std::ranges::count(options_.dense, name) + std::ranges::count(options_.sparse, name) == 0)
        std::erase(names, name);
    }
    for (const History& history : encoding_.histories) {
      options_.sparse.push_back(history.target);
      if (!history.list.empty()) std::erase(names, history.list);
    }
    tables_->warn_of_other_columns();
    return names;
  }

  // Items that only a given history has become categories of its target too.
  void measure_history(History& history) {
    const auto target = std::ranges::find(encoding_.columns, history.target, &Column::name);
    if (target == encoding_.columns.end() || !target->is_sparse || target->separator != 0)
      refuse("--history: the column {} must hold one item in each row", quoted_excerpt(history.target));
    if (history.list.empty()) return;
    ListGuess guess;
    for_each_training_row({history.list}, [&](std::span<const Cell> cells) { guess.look_at(cells[0].text); });
    history.separator = guess.separator({}, /*must_be=*/true);
    std::unordered_set<std::string> known(target->categories.begin(), target->categories.end());
    for_each_training_row({history.list}, [&](std::span<const Cell> cells) {
      for (const std::string& item : target->categories_in(cells[0], history.separator)) {
        if (known.insert(item).second) target->categories.push_back(item);
      }
    });
  }

  void measure_weights() {
    Moments weights;
    for_each_training_row({encoding_.weight}, [&](std::span<const Cell> cells) { weights.add(weight_in(cells[0])); });
    if (weights.mean == 0) refuse("--weight {}: all training rows weigh nothing", one_line(encoding_.weight));
    encoding_.mean_weight = weights.mean;
  }

  void encode_rows(Encoder& encoder, const std::function<void(Share, const std::string&)>& take) const {
    std::optional<EventLog> log;
    if (encoding_.builds_histories()) {
      log.emplace(encoding_.histories[0].length);
      if (!options_.like.empty()) log->add_stored(Path(options_.like) / kEventsFile);
      tables_->for_each_row(
          encoder.names(),
          [&](const TableRow& row) { log->add(row, encoder.user_in(row.cells), encoder.event_in(row.cells)); },
          /*with_test=*/true);
      log->finish(options_.like.empty() ? out_.draft() / kEventsFile : Path());
    }
    tables_->for_each_row(
        encoder.names(),
        [&](const TableRow& row) {
          take(row.share, encoder.encode(row.cells, log ? log->next_history() : std::vector<int64_t>()));
        },
        /*with_test=*/true);
  }

  void write_shares(Encoder& encoder, const Path& folder) {
    std::array<std::optional<LineFile>, kShareNames.size()> files;
    encode_rows(encoder, [&](Share share, const std::string& line) {
      if (rows_.at(share)++ == 0) {
        make_directories(folder / kShareNames.at(share));
        files.at(share).emplace(folder / kShareNames.at(share) / kRowsFile);
      }
      files.at(share)->add(line);
    });
    if (rows_[kTest] == 0)
      refuse("{}: {} are too few to hold some out; name a --test table", options_.files[0],
             count_of(tables_->rows(), "row"));
    for (std::optional<LineFile>& file : files) {
      if (file) file->commit();
    }
  }

  std::string labels_text() const {
    std::string text;
    for (const Label& label : encoding_.labels) {
      text += "label: " + one_line(label.name);
      text += label.is_number()
                  ? fmt::format(" is a number, with mean {:.4g} and deviation {:.4g}\n", label.mean, label.deviation)
                  : fmt::format(" is {} in {:.1f}% of the rows\n", quoted_excerpt(label.positive),
                                100 * static_cast<double>(label.counts.at(label.positive)) /
                                    static_cast<double>(tables_->rows()));
    }
    return text;
  }

  static void warn_of_missing(const Encoder& encoder) {
    for (const auto& [name, count] : encoder.filled())
      warn("column '{}': {} missing, for which the training rows' mean stands in", one_line(name),
           count_of(count, "number"));
  }

  Outcome describe(const Encoder& encoder) const {
    warn_of_missing(encoder);
    Table table{{"column", "taken as", "why", "categories"}};
    Json result{{"label", encoding_.labels[0].name},
                {"positive", encoding_.labels[0].positive},
                {"dense", Json::array()},
                {"sparse", Json::array()},
                {"ignored", Json::array()}};
    for (const Column& column : encoding_.columns) {
      std::vector<std::string> kinds;
      if (column.is_dense) kinds.emplace_back("dense");
      if (column.is_sparse) kinds.emplace_back("sparse");
      if (kinds.empty()) kinds.emplace_back("ignored");
      for (const std::string& kind : kinds) result[kind].push_back(column.name);
      if (column.is_sparse && column.separator != 0) {
        result["lists"].push_back(column.name);
        kinds = {fmt::format("a list of up to {}", column.length)};
      }
      table.rows.push_back(
          {column.name, fmt::format("{}{}", fmt::join(kinds, " and "), column.takes_log ? ", by its logarithm" : ""),
           column.reason, column.is_sparse ? with_commas(std::ssize(column.categories)) : ""});
    }
    for (const History& history : encoding_.histories)
      table.rows.push_back({history.list.empty() ? "(built)" : history.list,
                            fmt::format("the last {} of {}", history.length, history.target), "as asked", ""});
    const Path config = Path(options_.out) / "config.yaml";
    for (size_t share = 0; share < rows_.size(); ++share) result["rows"][kShareNames.at(share)] = rows_.at(share);
    result["config"] = config.string();
    return {fmt::format("{}--dense, --sparse, --list and --ignore change a guess.\n\n{}rows:  {} to train on, {} to "
                        "stop by, {} to test on\n"
                        "Train with: scoria rec train -m {}\n",
                        table.text(), labels_text(), with_commas(rows_[kTrain]), with_commas(rows_[kValidation]),
                        with_commas(rows_[kTest]), shell_word(config.string())),
            to_text(result)};
  }

  ConvertOptions options_;
  OutputFolder out_;
  std::optional<Tables> tables_;
  Encoding encoding_;
  std::array<int64_t, kShareNames.size()> rows_{};
};

}  // namespace

Outcome convert(const ConvertOptions& options) {
  Conversion conversion(options);
  return options.like.empty() ? conversion.run() : conversion.run_like_earlier();
}

}  // namespace scoria::paddlerec
