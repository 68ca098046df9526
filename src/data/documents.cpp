#include "data/documents.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/module.h"
#include "base/text.h"
#include "data/json_records.h"
#include "data/parquet/parquet.h"
#include "data/table_file.h"
#include "data/text_reader.h"
#include "data/unicode.h"

namespace scoria::inline data {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kChunkDocuments = 128, kChunkTextBytes = 16 << 20;
constexpr std::string_view kBlank = " \t\f\v\n\x1a";  // The last is DOS's end-of-file mark.

enum class Format : uint8_t { parquet, json_lines, text, unknown };

Format format_by_name(const Path& file) {
  static const std::map<std::string, Format> kFormats{{".parquet", Format::parquet},   {".jsonl", Format::json_lines},
                                                      {".ndjson", Format::json_lines}, {".txt", Format::text},
                                                      {".text", Format::text},         {".md", Format::text},
                                                      {".markdown", Format::text},     {".rst", Format::text}};
  const std::string name = lower_case(file.filename().string());
  const bool is_compressed = name.ends_with(".gz") || name.ends_with(".zst") || name.ends_with(".zstd");
  const std::string extension = (is_compressed ? Path(name).stem() : Path(name)).extension();
  if (extension == ".json") return Format::json_lines;
  return kFormats.contains(extension) ? kFormats.at(extension) : Format::unknown;
}

class ChunkMaker {
 public:
  ChunkMaker(const std::function<bool(Chunk)>& take, int64_t documents) : take_(take), documents_(documents) {}

  bool wants_more() const { return wants_more_; }
  void add(std::string document) {
    if (!document.empty()) chunk_.push_back(std::move(document));
    if (std::ssize(chunk_) == documents_) flush();
  }
  void flush() {
    if (wants_more_ && !chunk_.empty()) wants_more_ = take_(std::exchange(chunk_, {}));
  }

 private:
  const std::function<bool(Chunk)>& take_;
  int64_t documents_;
  Chunk chunk_;
  bool wants_more_ = true;
};

[[noreturn]] void refuse_column(const std::string& place, const std::string& column,
                                const std::vector<std::string>& found) {
  refuse("{}: there is no column '{}'; choose one with --text-column\nColumns found: {}", place, column,
         fmt::join(found, ", "));
}

void read_parquet(const Path& file, const ReadOptions& options, ChunkMaker& chunks) {
  decltype(&scoria_read_parquet) read = nullptr;
  Module(module_directory() / "parquet.so").bind(read, "scoria_read_parquet");
  ParquetRequest request{.file = file, .column = options.text_column};
  request.on_text = [&](std::string_view text) {
    const bool is_valid = is_utf8(text);
    if (!is_valid) warn_about(file, "some text is not UTF-8; its bad bytes become U+FFFD");
    chunks.add(is_valid ? std::string(text) : repair_utf8(text));
    return chunks.wants_more();
  };
  request.on_row_group_end = [&] { chunks.flush(); };
  read(request);
  if (!request.error.empty()) refuse("{}: {}", file.string(), request.error);
  if (!request.has_column) refuse_column(file.string(), options.text_column, request.columns);
}

void read_json_lines(const Path& file, const ReadOptions& options, ChunkMaker& chunks) {
  JsonRecords records(file, options.kind);
  while (chunks.wants_more()) {
    std::optional<SortedJson> record = records.next();
    if (!record) return;
    SortedJson& row = *record;
    if (!row.is_object() && !row.is_string()) {
      refuse("{}: not a valid JSON object; {}, nested at most {} deep", records.place(),
             records.is_array() ? "each element must be one" : "JSON Lines has one whole object on each line",
             kDeepestJson);
    }
    if (row.is_object() && !row.contains(options.text_column)) {
      std::vector<std::string> found;
      for (const auto& item : row.items()) found.push_back(item.key());
      refuse_column(records.place(), options.text_column, found);
    }
    SortedJson& text = row.is_object() ? row[options.text_column] : row;
    if (text.is_null()) continue;
    if (!text.is_string())
      refuse("{}: '{}' holds a value of type {}, not text", records.place(), options.text_column, text.type_name());
    chunks.add(std::move(text.get_ref<std::string&>()));
  }
}

// Joins paragraphs into documents of at most the wanted size. A paragraph may be up to twice that, or else is cut.
class DocumentCutter {
 public:
  DocumentCutter(size_t document_bytes, ChunkMaker& chunks) : size_(document_bytes), chunks_(chunks) {}

  void add_line(const TextReader::Line& line) {
    const bool continues = std::exchange(in_line_, line.is_cut);
    if (!continues && line.text.find_first_not_of(kBlank) == std::string_view::npos) return end_paragraph();
    paragraph_.append(continues || paragraph_.empty() ? "" : "\n").append(line.text);
    std::string_view rest = paragraph_;
    while (rest.size() > 2 * size_) {
      const size_t cut = cut_position(rest);
      chunks_.add(std::exchange(document_, {}));
      chunks_.add(std::string(rest.substr(0, cut)));
      rest.remove_prefix(rest[cut] == '\n' ? cut + 1 : cut);
    }
    paragraph_.erase(0, paragraph_.size() - rest.size());
  }

  void finish() {
    end_paragraph();
    chunks_.add(std::move(document_));
  }

 private:
  // At a line end, or else before a space, or else between two characters.
  size_t cut_position(std::string_view text) const {
    for (const char separator : {'\n', ' '}) {
      const size_t found = text.substr(0, size_).rfind(separator);
      if (found != std::string_view::npos && found > size_ / 4) return found;
    }
    size_t cut = size_;
    while ((text[cut] & 0xc0) == 0x80) --cut;
    return cut;
  }

  void end_paragraph() {
    if (paragraph_.empty()) return;
    if (document_.size() + 2 + paragraph_.size() > size_) chunks_.add(std::exchange(document_, {}));
    document_.append(document_.empty() ? "" : "\n\n").append(std::exchange(paragraph_, {}));
  }

  size_t size_;
  ChunkMaker& chunks_;
  std::string paragraph_, document_;
  bool in_line_ = false;
};

void read_plain_text(const Path& file, const ReadOptions& options, ChunkMaker& chunks) {
  TextReader reader(file);
  DocumentCutter cutter(options.document_bytes, chunks);
  constexpr size_t kLongestLine = 1 << 20;
  for (auto line = reader.next_line(kLongestLine); line && chunks.wants_more(); line = reader.next_line(kLongestLine))
    cutter.add_line(*line);
  cutter.finish();
}

// A plain .json may as well be a dataset's description.
bool holds_documents(const Path& file, const ReadOptions& options) {
  if (lower_case(file.extension()) != ".json") return format_by_name(file) != Format::unknown;
  const std::optional<SortedJson> first = JsonRecords(file, options.kind).next();
  return first && first->contains(options.text_column);
}

std::vector<Path> list_folder(const Path& folder, const ReadOptions& options) {
  std::vector<Path> found, skipped;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink), end;
       entry != end; ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      (holds_documents(entry->path(), options) ? found : skipped).push_back(entry->path());
    }
  }
  if (found.empty())
    refuse("{}: the folder has no Parquet, JSON Lines, text or Markdown file, and no JSON with the key '{}'",
           folder.string(), options.text_column);
  if (!skipped.empty()) {
    note("{}: left out {} file(s) of other kinds, such as {}; name a file to have it read", folder.string(),
         skipped.size(), std::ranges::min(skipped).filename().string());
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace

std::vector<Path> list_input_files(const Path& path, const ReadOptions& options) {
  std::vector<Path> files;
  try {
    files = fs::is_directory(path) ? list_folder(path, options) : std::vector{path};
    for (const Path& file : files) {
      if (!fs::exists(file)) refuse("{}: no such file or folder", file.string());
      if (!fs::is_regular_file(file))
        refuse("{}: not a regular file; it is read twice, so save a pipe's text to a file first", file.string());
    }
  } catch (const fs::filesystem_error& error) {
    refuse("{}: cannot read: {}", error.path1().string(), error.code().message());
  }
  return files;
}

bool is_plain_text(const Path& file) { return format_by_name(file) == Format::text; }

bool read_documents(const Path& file, const ReadOptions& options, const std::function<bool(Chunk)>& take) {
  Format format = format_by_name(file);
  if (format == Format::unknown && is_parquet(file)) format = Format::parquet;
  const bool is_cut = format == Format::text || format == Format::unknown;
  ChunkMaker chunks(take, is_cut ? std::clamp<int64_t>(kChunkTextBytes / options.document_bytes, 1, kChunkDocuments)
                                 : kChunkDocuments);
  (format == Format::parquet      ? read_parquet
   : format == Format::json_lines ? read_json_lines
                                  : read_plain_text)(file, options, chunks);
  chunks.flush();
  return chunks.wants_more();
}

}  // namespace scoria::inline data
