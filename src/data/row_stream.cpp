// Reads blocks of lines in turn, parses several at once, and deals their rows out in batches.
#include <algorithm>
#include <deque>
#include <future>
#include <random>
#include <set>

#include "base/error.h"
#include "base/host.h"
#include "data/row_text.h"
#include "data/table_file.h"
#include "data/text_reader.h"

namespace scoria::inline data {
namespace {

namespace fs = std::filesystem;

constexpr int kMostParsers = 8;

class BlockReader {
 public:
  explicit BlockReader(const RowOptions& options) : options_(options) {
    for (const Path& file : options.files) all_bytes_ += fs::file_size(file);
  }

  // Nothing at the end.
  std::optional<TextBlock> next() {
    while (file_ < options_.files.size()) {
      if (!reader_) reader_.emplace(options_.files[file_]);
      TextBlock block{whole_lines(), options_.files[file_], line_};
      line_ += std::ranges::count(block.text, '\n');
      if (!format_) format_ = format_of_rows(block.text, options_.shape, block.file);
      if (block.text.empty()) end_file();
      if (!format_) continue;
      block.format = *format_;
      return block;
    }
    return std::nullopt;
  }

  double fraction_read() const {
    return static_cast<double>(done_bytes_ + (reader_ ? reader_->bytes_read() : 0)) /
           static_cast<double>(std::max<uint64_t>(all_bytes_, 1));
  }

 private:
  std::string whole_lines() {
    while (true) {
      std::string more = reader_->next_block();
      if (more.empty()) return rest_.empty() ? "" : std::exchange(rest_, {}) + "\n";
      const size_t end = more.rfind('\n') + 1;
      if (end > 0) return std::exchange(rest_, more.substr(end)).append(more, 0, end);
      rest_ += more;
      if (rest_.size() > kLongestRow)
        refuse("{}:{}: the line is longer than {} MB", options_.files[file_].string(), line_, kLongestRow >> 20);
    }
  }

  void end_file() {
    done_bytes_ += reader_->bytes_read();
    reader_.reset();
    format_.reset();
    line_ = 1;
    ++file_;
  }

  const RowOptions& options_;
  size_t file_ = 0;
  std::optional<TextReader> reader_;
  std::optional<RowFormat> format_;
  std::string rest_;
  int64_t line_ = 1;
  uint64_t all_bytes_ = 0, done_bytes_ = 0;
};

class RowStream final : public BatchSource {
 public:
  explicit RowStream(RowOptions options) : options_(std::move(options)), reader_(options_), random_(options_.seed) {
    // The standard leaves std::shuffle's order open.
    for (size_t i = options_.files.size(); options_.shuffled_rows > 0 && i > 1; --i)
      std::swap(options_.files[i - 1], options_.files[random_() % i]);
    for (int i = std::clamp(usable_cpus(), 2, kMostParsers); i > 0; --i) read_ahead();
  }

  bool next(RowBatch& batch) override {
    resize(batch, options_.batch);
    int64_t count = 0;
    while (count < options_.batch && (options_.shuffled_rows > 0 ? draw(batch, count) : take(batch, count))) ++count;
    resize(batch, count);
    return count > 0;
  }

  double fraction_read() const override { return block_.fraction; }

  std::string place() const override {
    return fmt::format("{}{}:{}", options_.shuffled_rows > 0 ? "rows shuffled from before " : "rows up to ",
                       file_.string(), line_);
  }

 private:
  struct Block {
    ParsedRows rows;
    Path file;  // Empty at the end.
    double fraction = 0;
  };

  // Each task reads once the one before it has. A failure reaches all that follow.
  void read_ahead() {
    std::promise<void> read;
    std::shared_future<void> turn = std::exchange(last_read_, read.get_future());
    ahead_.push_back(std::async(std::launch::async, [this, turn = std::move(turn), own = std::move(read)]() mutable {
      std::promise<void> done = std::move(own);
      if (turn.valid()) turn.get();
      const std::optional<TextBlock> text = reader_.next();
      const double fraction = reader_.fraction_read();
      done.set_value();
      return text ? Block{parse_rows(*text, options_), text->file, fraction} : Block{.fraction = 1};
    }));
  }

  bool has_row() {
    while (row_ == block_.rows.count && !has_ended_) {
      block_ = ahead_.front().get();
      ahead_.pop_front();
      row_ = 0;
      has_ended_ = block_.file.empty();
      if (has_ended_) break;
      file_ = block_.file;
      read_ahead();
      for (const auto& [kind, message] : block_.rows.warnings) {
        if (warned_.insert(kind).second) warn_once(message);
      }
    }
    return !has_ended_;
  }

  void resize(Rows& rows, int64_t count) const {
    rows.count = count;
    rows.ids.resize(count * options_.shape.slots);
    rows.dense.resize(count * options_.shape.dense);
    rows.labels.resize(count * options_.shape.labels.size());
    rows.weights.resize(count);
    rows.groups.resize(count);
  }

  void copy_row(const Rows& from, int64_t row, Rows& to, int64_t place) const {
    const auto copy = [&](const auto& source, auto& target, int64_t width) {
      std::copy_n(source.begin() + row * width, width, target.begin() + place * width);
    };
    copy(from.ids, to.ids, options_.shape.slots);
    copy(from.dense, to.dense, options_.shape.dense);
    copy(from.labels, to.labels, std::ssize(options_.shape.labels));
    to.weights[place] = from.weights[row];
    to.groups[place] = from.groups[row];
  }

  bool take(Rows& to, int64_t place) {
    if (!has_row()) return false;
    line_ = block_.rows.lines[row_];
    copy_row(block_.rows, row_++, to, place);
    return true;
  }

  // A random row of the buffer, whose place the next row takes.
  bool draw(Rows& to, int64_t place) {
    while (buffer_.count < options_.shuffled_rows && has_row()) {
      resize(buffer_, buffer_.count + 1);
      take(buffer_, buffer_.count - 1);
    }
    if (buffer_.count == 0) return false;
    const auto chosen = static_cast<int64_t>(random_() % buffer_.count);
    copy_row(buffer_, chosen, to, place);
    if (take(buffer_, chosen)) return true;
    if (chosen != --buffer_.count) copy_row(buffer_, buffer_.count, buffer_, chosen);
    return true;
  }

  RowOptions options_;
  BlockReader reader_;
  std::mt19937_64 random_;
  Block block_;
  Rows buffer_;
  Path file_;
  int64_t row_ = 0, line_ = 0;
  bool has_ended_ = false;
  std::set<std::string> warned_;
  std::shared_future<void> last_read_;
  std::deque<std::future<Block>> ahead_;  // Goes first, and waits for its tasks.
};

}  // namespace

std::vector<RowField> RowShape::all_fields() const {
  std::vector<RowField> all = fields;
  for (int slot = 1; fields.empty() && slot <= slots; ++slot) all.push_back({std::to_string(slot), ids});
  return all;
}

std::vector<Path> row_files(const Path& path) {
  std::error_code error;
  if (!fs::exists(path, error)) refuse("{}: there is no such file or folder", path.string());
  std::vector<Path> files;
  if (!fs::is_directory(path, error)) files.push_back(path);
  for (const auto& entry : fs::directory_iterator(path, error)) {
    // What editors, archivers and Hadoop leave beside data.
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || name.starts_with('_') || name.ends_with('~') || name == "Thumbs.db") continue;
    entry.is_directory(error) ? warn_about(entry, "a folder within the data's folder is not read")
                              : files.push_back(entry);
  }
  if (files.empty()) refuse("{}: the folder has no files that can be read", path.string());
  std::ranges::sort(files);
  for (const Path& file : files) {
    require_regular_file(file);
    if (is_parquet(file)) refuse("{}: a Parquet table goes through scoria rec convert first", file.string());
  }
  return files;
}

std::optional<RowFormat> first_format(const RowOptions& options) {
  const std::optional<TextBlock> block = BlockReader(options).next();
  return block ? std::optional(block->format) : std::nullopt;
}

std::unique_ptr<BatchSource> stream_rows(RowOptions options) { return std::make_unique<RowStream>(std::move(options)); }

}  // namespace scoria::inline data
