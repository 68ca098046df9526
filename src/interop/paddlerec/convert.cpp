// Splits tables into training, validation and test rows, and writes those with a config.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <deque>

#include "base/console.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/row_text.h"
#include "interop/paddlerec/encoding.h"
#include "interop/paddlerec/output_folder.h"
#include "report/escape.h"
#include "report/table.h"

namespace scoria::paddlerec {
namespace {

enum Share : uint8_t { kTrain, kValidation, kTest };
constexpr const char* kRowsFile = "part-0.txt";

// With fewer rows, validation would be too noisy to stop by. With many, a twentieth is enough.
constexpr int64_t kFewestToValidate = 500, kManyRows = 40000;

std::string config_text(const Encoding& encoding, const std::array<int64_t, 3>& rows, const std::string& name) {
  const bool validates = rows[kValidation] > 0;
  const auto batch = std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(rows[kTrain] / 100)), 16, 512);
  return fmt::format(R"(runner:
  model: deepfm
  train_data_dir: train
{0}  test_data_dir: test
  model_save_path: {1}
  shuffle: True
  train_batch_size: {2}
  infer_batch_size: 512
  epochs: {3}
  print_interval: {4}

hyper_parameters:
  optimizer:
    learning_rate: 0.002
    # With Adam's usual 1e-8, an id that is seen once would move as far as a common one.
    epsilon: 0.001
  # The label counts as a slot.
  sparse_inputs_slots: {5}
  dense_input_dim: {6}
  sparse_feature_number: {7}
  sparse_feature_dim: 9
  table_init_std: 0.005
  first_order_scale: 10
  fc_sizes: [128, 64]
  dropout: 0.0
)",
                     validates ? "  validation_data_dir: validation\n  early_stop_patience: 5\n" : "",
                     to_text("output_model_" + name), batch, validates ? 50 : 10,
                     std::max<int64_t>(rows[kTrain] / batch / 5, 10), encoding.slot_count() + 1, encoding.dense_count(),
                     encoding.table_rows());
}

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
  std::vector<Path> names{kEncodingFile};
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
    if (options_.delimiter == "tab" || options_.delimiter == "\\t") options_.delimiter = "\t";
    if (options_.delimiter.size() > 1) refuse("--delimiter {}: expected one character, or tab", options_.delimiter);
    if (options_.delimiter.find_first_of("\"\r\n") != std::string::npos)
      refuse("--delimiter: a quote or a line break cannot part columns");
    if (!options_.decimal.empty()) reading_.mark = options_.decimal == "comma" ? ',' : '.';
    if (!options_.like.empty()) encoding_ = Encoding::load(options_.like);
    for (const std::string& word : options_.missing) encoding_.missing_words.push_back(lower_case(word));
    reading_.earlier_marks = encoding_.decimal_marks;
    reading_.missing.insert(encoding_.missing_words.begin(), encoding_.missing_words.end());
  }

  Outcome run() {
    if (options_.label.empty()) refuse("--label must name the column to predict");
    encoding_.label = column_name(options_.label);
    open_tables(encoding_.label);
    const std::vector<std::string> names = feature_names();
    choose_positive();
    if (options_.test.empty()) check_stride();
    encoding_.columns = guess_columns(names, options_, [&](const RowVisit& visit) {
      for_each_row(names, [&](Share share, std::span<const Cell> cells) {
        if (share == kTrain) visit(cells);
      });
    });
    if (encoding_.dense_count() + encoding_.slot_count() == 0)
      refuse("{}: no column besides the label has anything to learn from", options_.files[0]);
    Encoder encoder(encoding_);
    const Path folder = out_.draft();
    write_shares(encoder, folder);
    encoding_.save(folder);
    // A model is right only for the ids that it was trained with.
    const std::string name =
        out_.path().filename().string() + "_" + digest(read_file(folder / kEncodingFile)).substr(0, 6);
    write_file(folder / "config.yaml", config_text(encoding_, rows_, name));
    out_.publish();
    return describe(encoder);
  }

  Outcome run_like_earlier() {
    if (!(options_.label + options_.positive + options_.test).empty() ||
        options_.dense.size() + options_.sparse.size() + options_.ignored.size() > 0)
      refuse(
          "--like takes the columns as they were, and the tables as test rows; leave out the flags that choose those");
    Encoder encoder(encoding_);
    std::vector<std::string> names = encoder.names();
    open_tables(names.at(0));
    const bool has_labels = tables_[0].find(encoding_.label).has_value();
    if (has_labels) names.push_back(encoding_.label);
    LineFile file(out_.draft() / kRowsFile);
    for_each_row(names, [&](Share, std::span<const Cell> cells) { file.add(encoder.encode(cells)); });
    file.commit();
    write_file(out_.draft() / kEncodingDigestFile, digest(read_file(Path(options_.like) / kEncodingFile)) + "\n");
    out_.publish();
    warn_of_missing(encoder);
    return {fmt::format("{}\nScore them with: scoria rec infer -m {} -o {}{}\n", count_of(all_rows_, "row"),
                        shell_word((Path(options_.like) / "config.yaml").string()),
                        shell_word("runner.test_data_dir=" + out_.path().string()),
                        has_labels ? "" : " runner.infer_labels=False"),
            to_text({{"rows", {{"test", all_rows_}}}, {"has_labels", has_labels}})};
  }

 private:
  void open_tables(const std::string& column) {
    const auto open = [&](const std::string& file) {
      const CellReader& table =
          tables_.emplace_back(open_table(file, column, options_.delimiter.empty() ? '\0' : options_.delimiter[0],
                                          split(options_.columns, ',')),
                               reading_);
      if (table.rows() == 0) refuse("{}: there are no rows under its header", file);
      if (options_.like.empty() && tables_.size() == 1)
        reading_.earlier_marks = encoding_.decimal_marks = table.written_marks();
      return table.rows();
    };
    for (const std::string& file : options_.files) all_rows_ += open(file);
    if (!options_.test.empty()) open(options_.test);
  }

  // Also brings the options' lists of columns into the form of those names.
  std::vector<std::string> feature_names() {
    std::vector<std::string> names = tables_[0].table().columns();
    std::erase(names, encoding_.label);
    if (names.empty())
      refuse("{}: the label is its only column; if there are more, name their --delimiter", options_.files[0]);
    for (std::vector<std::string>* list : {&options_.dense, &options_.sparse, &options_.ignored}) {
      for (const std::string& given : std::exchange(*list, {})) {
        for (const std::string& name : tables_[0].find(column_name(given)) ? std::vector{given} : split(given, ',')) {
          if (std::ranges::count(names, list->emplace_back(column_name(name))) == 0)
            refuse_missing_column(options_.files[0], list->back(), names);
        }
      }
    }
    for (size_t i = 1; i < options_.files.size(); ++i) {
      for (const std::string& name : tables_[i].table().columns()) {
        if (!tables_[0].find(name))
          warn("{}: the first table has no column {}, so it is left out", options_.files[i], quoted_excerpt(name));
      }
    }
    return names;
  }

  Share share_of(int64_t row) const {
    if (options_.test.empty() && (is_test_scattered_ ? hash64("test " + std::to_string(row)) : row) % 5 == 4)
      return kTest;
    // Not at a fixed stride, which could meet a pattern in the rows.
    const uint64_t one_in = all_rows_ >= kManyRows ? 20 : 10;
    return all_rows_ >= kFewestToValidate && hash64(std::to_string(row)) % one_in == 0 ? kValidation : kTrain;
  }

  void for_each_row(const std::vector<std::string>& names,
                    const std::function<void(Share, std::span<const Cell>)>& visit, bool with_test = false) const {
    int64_t row = 0;
    for (size_t number = 0; number < (with_test ? tables_.size() : options_.files.size()); ++number) {
      const CellReader& reader = tables_[number];
      std::vector<Cell> chosen;
      for (const std::string& name : names) {
        if (!reader.find(name)) refuse_missing_column(reader.table().path(), name, reader.table().columns());
        chosen.push_back({reader, *reader.find(name)});
      }
      reader.table().for_each_row([&](std::span<const std::string_view> cells, int64_t line) {
        stop_if_interrupted();
        for (Cell& cell : chosen) std::tie(cell.text, cell.line) = std::pair(cells[cell.column], line);
        visit(number < options_.files.size() ? share_of(row++) : kTest, chosen);
      });
    }
  }

  void choose_positive() {
    std::map<std::string, int64_t>& counts = encoding_.label_counts;
    std::string& positive = encoding_.positive = label_value(options_.positive);
    for_each_row({encoding_.label}, [&](Share, std::span<const Cell> cells) {
      const std::string value = label_in(cells[0]);
      if (counts.size() < kMostLabelValues || counts.contains(value) || value == positive) ++counts[value];
    });
    if (options_.columns.empty()) require_true_header();
    for (const auto& [yes, no] :
         {std::pair{"1", "0"}, {"1", "-1"}, {"yes", "no"}, {"y", "n"}, {"t", "f"}, {"on", "off"}}) {
      if (positive.empty() && counts.size() == 2 && counts.contains(yes) && counts.contains(no)) positive = yes;
    }
    const std::string values = fmt::format("column '{}' has {}", encoding_.label, listed_labels(counts));
    if (counts.size() == 1) refuse("{}: {} alone, so there is nothing to tell apart", options_.files[0], values);
    if (positive.empty()) refuse("--positive must name the label that counts as 1: {}", values);
    if (!counts.contains(positive))
      refuse("--positive {}: no row has that label; {}", one_line(options_.positive), values);
    if (counts.size() > 2) warn("{}; all but {} count as 0", values, quoted_excerpt(positive));
  }

  // In a table with none, --label 1 would make a header of some row, and a title of those above it.
  void require_true_header() const {
    const TableFile& table = tables_[0].table();
    const std::vector<std::string>& names = table.columns();
    bool is_numbered = true;  // As pandas names them.
    for (size_t i = 0; i < names.size(); ++i) is_numbered &= names[i] == std::to_string(i);
    if (table.delimiter() == 0 || is_numbered || !encoding_.label_counts.contains(label_value(encoding_.label))) return;
    refuse(
        "{}: {} is a value of its column, so the table seems to have no header; name its columns with --columns A,B,C",
        table.path().string(), quoted_excerpt(encoding_.label));
  }

  // Sampled negatives may follow each positive in a fixed number, and every fifth row is then no fair sample.
  void check_stride() {
    constexpr double kMostDeviations = 4;
    double rows = 0, positives = 0;
    for_each_row({encoding_.label}, [&](Share share, std::span<const Cell> cells) {
      if (share != kTest) return;
      ++rows;
      positives += label_in(cells[0]) == encoding_.positive ? 1 : 0;
    });
    const double expected = rows * positive_share();
    is_test_scattered_ =
        std::abs(positives - expected) > kMostDeviations * std::sqrt(expected * (1 - positive_share()));
    if (is_test_scattered_)
      note("the labels follow a pattern, so a random fifth of the rows is held out, and not every fifth");
  }

  double positive_share() const {
    return static_cast<double>(encoding_.label_counts.at(encoding_.positive)) / static_cast<double>(all_rows_);
  }

  void write_shares(Encoder& encoder, const Path& folder) {
    std::vector<std::string> names = encoder.names();
    names.push_back(encoding_.label);
    std::array<std::optional<LineFile>, kShareNames.size()> files;
    const auto add = [&](Share share, std::span<const Cell> cells) {
      if (rows_.at(share)++ == 0) {
        make_directories(folder / kShareNames.at(share));
        files.at(share).emplace(folder / kShareNames.at(share) / kRowsFile);
      }
      files.at(share)->add(encoder.encode(cells));
    };
    for_each_row(names, add, /*with_test=*/true);
    if (rows_[kTest] == 0)
      refuse("{}: {} are too few to hold some out; name a --test table", options_.files[0], count_of(all_rows_, "row"));
    for (std::optional<LineFile>& file : files) {
      if (file) file->commit();
    }
  }

  static void warn_of_missing(const Encoder& encoder) {
    for (const auto& [name, count] : encoder.filled())
      warn("column '{}': {} missing, for which the training rows' mean stands in", one_line(name),
           count_of(count, "number"));
  }

  Outcome describe(const Encoder& encoder) const {
    warn_of_missing(encoder);
    Table table{{"column", "taken as", "why", "categories"}};
    Json result{{"label", encoding_.label},
                {"positive", encoding_.positive},
                {"dense", Json::array()},
                {"sparse", Json::array()},
                {"ignored", Json::array()}};
    for (const Column& column : encoding_.columns) {
      std::vector<std::string> kinds;
      if (column.is_dense) kinds.emplace_back("dense");
      if (column.is_sparse) kinds.emplace_back("sparse");
      if (kinds.empty()) kinds.emplace_back("ignored");
      for (const std::string& kind : kinds) result[kind].push_back(column.name);
      table.rows.push_back(
          {column.name, fmt::format("{}{}", fmt::join(kinds, " and "), column.takes_log ? ", by its logarithm" : ""),
           column.reason, column.is_sparse ? with_commas(std::ssize(column.categories)) : ""});
    }
    const Path config = Path(options_.out) / "config.yaml";
    for (size_t share = 0; share < rows_.size(); ++share) result["rows"][kShareNames.at(share)] = rows_.at(share);
    result["config"] = config.string();
    return {fmt::format("{}--dense, --sparse and --ignore change a guess.\n\nlabel: {} is {} in {:.1f}% of the "
                        "rows\nrows:  {} to train on, {} to stop by, {} to test on\n"
                        "Train with: scoria rec train -m {}\n",
                        table.text(), one_line(encoding_.label), quoted_excerpt(encoding_.positive),
                        100 * positive_share(), with_commas(rows_[kTrain]), with_commas(rows_[kValidation]),
                        with_commas(rows_[kTest]), shell_word(config.string())),
            to_text(result)};
  }

  ConvertOptions options_;
  OutputFolder out_;
  CellReader::Options reading_;
  std::deque<CellReader> tables_;  // The test table is the last.
  int64_t all_rows_ = 0;           // Of the others.
  bool is_test_scattered_ = false;
  Encoding encoding_;
  std::array<int64_t, kShareNames.size()> rows_{};
};

}  // namespace

Outcome convert(const ConvertOptions& options) {
  Conversion conversion(options);
  return options.like.empty() ? conversion.run() : conversion.run_like_earlier();
}

}  // namespace scoria::paddlerec
