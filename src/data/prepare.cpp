#include "data/prepare.h"

#include <algorithm>
#include <deque>
#include <future>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/text.h"
#include "data/bpe_training.h"
#include "data/dataset_files.h"
#include "data/download.h"
#include "data/pattern.h"
#include "data/text_reader.h"
#include "data/unicode.h"

namespace scoria::inline data {
namespace {

// The tokenizer learns from this much in all.
constexpr size_t kLearnedCodePoints = 1'000'000'000;

constexpr int64_t kHoldOutEvery = 20;
constexpr int64_t kMostHeldOutBytes = 100 << 20;
constexpr int64_t kFewestTrainingBytes = 256;
constexpr size_t kBatchBytes = 1 << 20;

struct LabelledChunk {
  Chunk documents;
  Role role;
};
using Batch = std::vector<LabelledChunk>;

// Works on batches of chunks in several threads, and takes the results in order. Few batches exist at a time.
template <class Result>
class Pipeline {
 public:
  // Two calls of `work` that overlap never have the same slot.
  Pipeline(int slots, std::function<Result(const Batch&, int slot)> work, std::function<void(Result)> take)
      : slots_(slots), work_(std::move(work)), take_(std::move(take)) {}

  void add(LabelledChunk chunk) {
    for (const std::string& document : chunk.documents) bytes_ += document.size();
    batch_.push_back(std::move(chunk));
    if (bytes_ >= kBatchBytes) start();
  }

  void finish() {
    start();
    while (!running_.empty()) take_oldest();
  }

 private:
  void take_oldest() {
    take_(running_.front().get());
    running_.pop_front();
  }

  void start() {
    if (std::ssize(running_) == slots_) take_oldest();
    running_.push_back(std::async(std::launch::async, work_, std::exchange(batch_, {}), started_++ % slots_));
    bytes_ = 0;
  }

  int slots_;
  std::function<Result(const Batch&, int)> work_;
  std::function<void(Result)> take_;
  Batch batch_;
  size_t bytes_ = 0;
  int started_ = 0;
  std::deque<std::future<Result>> running_;
};

// Runs that were started on it can go on only with it. A hard link takes no time, and leaves it in place meanwhile.
void keep_earlier_corpus(const Path& folder, const std::string& new_digest) {
  std::string earlier;
  try {
    earlier = Corpus(folder).digest();
  } catch (const Error&) {
    return;
  }
  if (earlier == new_digest) return;
  const Path kept = folder / ("earlier-" + earlier.substr(0, 8));
  make_directories(kept);
  std::error_code error;
  std::filesystem::create_hard_link(corpus_file(folder), corpus_file(kept), error);
  if (error && error != std::errc::file_exists)
    fail("{}: cannot keep the earlier corpus: {}; choose another --out, or add --overwrite", kept.string(),
         error.message());
  note("the earlier corpus is kept, for its runs, as --data {}", kept.string());
}

class Preparation {
 public:
  explicit Preparation(const PrepareOptions& options)
      : options_(options),
        reading_{options.text_column, options.document_bytes},
        slots_(options.threads > 0 ? options.threads : usable_cpus()) {
    // --encoding is for the user's files.
    if (options.inputs == std::vector{starter_text()} && options.validation.empty()) reading_.kind = TextKind::settings;
    const auto append = [](std::vector<Path>& all, const std::vector<Path>& more) {
      all.insert(all.end(), more.begin(), more.end());
    };
    for (const Path& path : options.inputs) {
      const DatasetFiles files = dataset_files(path, reading_);
      append(training_files_, training_files(path, files));
      if (options.validation.empty() && !files.training.empty()) append(validation_files_, files.validation);
    }
    for (const Path& path : options.validation)
      append(validation_files_, validation_files(path, dataset_files(path, reading_)));
    for (const Path& file : training_files_) {
      if (options.validation.empty() && training_files_.size() > 1 && file.filename() == shard_name(kValidationShard))
        validation_files_.push_back(file);
    }
    training_files_ = without_files(training_files_, validation_files_);
    if (training_files_.empty() && options.splits != Splits::validation_only)
      refuse("every input file is named by --val, so none is left to train on");
    if (options.splits == Splits::training_only) validation_files_.clear();
    holds_out_ = options.splits == Splits::both && validation_files_.empty();
  }

  Tokenizer learn_tokenizer() const {
    const std::string expression = options_.pattern.empty() ? std::string(kTrainedPattern) : options_.pattern;
    const Pattern pattern(expression);
    std::vector<TextMap<int64_t>> counts(slots_);
    const auto count = [&](const Batch& batch, int slot) {
      for (const LabelledChunk& chunk : batch) {
        for (const std::string_view text : chunk.documents) {
          pattern.for_each_match(text, [&](Pattern::Match match) {
            const std::string_view piece = text.substr(match.begin, match.end - match.begin);
            const auto known = counts[slot].find(piece);
            ++(known != counts[slot].end() ? known : counts[slot].emplace(piece, 0).first)->second;
          });
        }
      }
      return true;
    };
    Pipeline<bool> pipeline(slots_, count, [](bool) {});
    size_t total = 0;
    read_training_files("learning the tokenizer", [&](LabelledChunk chunk) {
      if (chunk.role == Role::validation) return true;
      for (std::string& document : chunk.documents) {
        size_t kept = 0;
        document.resize(
            total < kLearnedCodePoints ? first_code_points(document, options_.learned_code_points, kept).size() : 0);
        total += kept;
      }
      pipeline.add(std::move(chunk));
      return total < kLearnedCodePoints;
    });
    pipeline.finish();
    for (; counts.size() > 1; counts.pop_back()) {
      for (const auto& [piece, number] : counts.back()) counts[0][piece] += number;
    }
    // The pattern is stored, so that it is never guessed from the number of ranks.
    return Tokenizer({.text = ranks_text(learn_tokens(counts[0], options_.vocab_size - kReservedTokens)),
                      .pattern = expression,
                      .bos_token = options_.bos_token});
  }

  void write(const Tokenizer& tokenizer) const {
    using Encoded = std::vector<std::pair<EncodedChunk, Role>>;
    CorpusWriter writer(options_.out, tokenizer);
    std::vector<Encoder> encoders(slots_, Encoder(tokenizer));
    const auto encode = [&](const Batch& batch, int slot) {
      Encoded results;
      for (const auto& [documents, role] : batch) {
        EncodedChunk& chunk = results.emplace_back(EncodedChunk{}, role).first;
        for (const std::string& document : documents) {
          chunk.ids.push_back(tokenizer.bos());
          encoders[slot].append(document, chunk.ids);
          chunk.ends.push_back(chunk.ids.size());
          chunk.text_bytes += std::ssize(document);
        }
      }
      return results;
    };
    int64_t training_bytes = 0, validation_bytes = 0;
    Pipeline<Encoded> pipeline(slots_, encode, [&](const Encoded& results) {
      for (const auto& [chunk, role] : results) {
        writer.add(chunk, role);
        (role == Role::training ? training_bytes : validation_bytes) += chunk.text_bytes;
      }
    });
    const auto add = [&](LabelledChunk chunk) {
      pipeline.add(std::move(chunk));
      return true;
    };
    read_training_files("encoding", add);
    for (const Path& file : validation_files_)
      read_documents(file, reading_, [&](Chunk chunk) { return add({std::move(chunk), Role::validation}); });
    pipeline.finish();
    check_size(training_bytes, validation_bytes);
    if (options_.keeps_earlier) keep_earlier_corpus(options_.out, writer.digest());
    writer.commit();
  }

 private:
  void check_size(int64_t training_bytes, int64_t validation_bytes) const {
    const bool trains = options_.splits != Splits::validation_only;
    if (trains && training_bytes == 0) refuse("the input is empty: it holds no text to train on");
    if (trains && training_bytes < kFewestTrainingBytes)
      refuse("the input is too small: {} bytes of training text, where {} is the least", training_bytes,
             kFewestTrainingBytes);
    if (validation_bytes > 0 || options_.splits == Splits::training_only) return;
    if (!validation_files_.empty()) refuse("{}: the validation input is empty", validation_files_[0].string());
    refuse(
        "the input is too small: it is one document, and another is needed for validation; add text, or name some with "
        "--val, or in a job with --validation.dataset_path");
  }

  // Stops when `take` returns false.
  void read_training_files(const char* activity, const std::function<bool(LabelledChunk)>& take) const {
    int64_t documents = 0, bytes = 0, held_out_bytes = 0;
    Stopwatch since_shown;
    const auto sort_out = [&](Chunk chunk) {
      Chunk training, held_out;
      for (std::string& document : chunk) {
        const bool is_held_out = documents++ % kHoldOutEvery == 1 && holds_out_ && held_out_bytes < kMostHeldOutBytes;
        bytes += std::ssize(document);
        held_out_bytes += is_held_out ? std::ssize(document) : 0;
        (is_held_out ? held_out : training).push_back(std::move(document));
      }
      if (since_shown.seconds() > (progress_redraws() ? 0.2 : 10)) {
        show_progress(fmt::format("{}: {} documents, {}", activity, with_commas(documents), format_bytes(bytes)));
        since_shown = {};
      }
      return (held_out.empty() || take({std::move(held_out), Role::validation})) &&
             (training.empty() || take({std::move(training), Role::training}));
    };
    for (const Path& file : training_files_) {
      if (!read_documents(file, reading_, sort_out)) break;
    }
    end_progress();
  }

  const PrepareOptions& options_;
  ReadOptions reading_;
  int slots_;
  std::vector<Path> training_files_, validation_files_;
  bool holds_out_ = false;
};

Path prepared_once(const PrepareOptions& options, const std::string& name) {
  make_directories(options.out);
  const FileLock lock(options.out / ".lock");
  if (std::filesystem::exists(corpus_file(options.out))) {
    try {
      return Corpus(options.out).folder();
    } catch (const Error& error) {
      warn("{}", error.what());
    }
  }
  note("preparing {} in {}", name, options.out.string());
  return prepare_corpus(options).folder();
}

}  // namespace

Corpus prepare_corpus(const PrepareOptions& options) {
  const Preparation preparation(options);
  make_directories(options.out);
  const Tokenizer tokenizer = options.tokenizer ? *options.tokenizer : preparation.learn_tokenizer();
  preparation.write(tokenizer);
  if (!options.tokenizer && tokenizer.vocab_size() < options.vocab_size) {
    note("the text ran out of pairs to merge, so the vocabulary has {} tokens, not {}", tokenizer.vocab_size(),
         options.vocab_size);
  }
  return Corpus(options.out);
}

Path prepared_corpus_folder() { return scoria_home() / "corpus"; }

Path starter_text() { return share_directory() / "starter/starter.jsonl.zst"; }

Path default_corpus() {
  return std::filesystem::exists(corpus_file(prepared_corpus_folder())) ? prepared_corpus_folder() : starter_corpus();
}

Path starter_corpus() {
  const Path folder = scoria_home() / ("starter-" + digest(read_file(starter_text())).substr(0, 8));
  return prepared_once({.inputs = {starter_text()}, .out = folder}, "the starter corpus (CMake's manual)");
}

Path cached_corpus(PrepareOptions options) {
  Digest key;
  key.add(fmt::format("{} {} {} {} {} {} {}\n",
                      options.tokenizer ? options.tokenizer->digest() : std::to_string(options.vocab_size),
                      static_cast<int>(options.splits), options.inputs.size(), options.document_bytes,
                      options.learned_code_points, options.text_column, chosen_encoding()));
  std::vector<Path> files = options.inputs;
  files.insert(files.end(), options.validation.begin(), options.validation.end());
  for (const Path& file : files) {
    key.add(file == starter_text()
                ? read_file(file)
                : fmt::format("{} {} {}\n", std::filesystem::canonical(file).string(), std::filesystem::file_size(file),
                              std::filesystem::last_write_time(file).time_since_epoch().count()));
  }
  options.out = scoria_home() / "datasets" / key.finish().substr(0, 16);
  const std::string name = files[0] == starter_text() ? "the starter corpus" : files[0].string();
  return prepared_once(options, files.size() == 1 ? name : fmt::format("{} and {} more", name, files.size() - 1));
}

}  // namespace scoria::inline data
