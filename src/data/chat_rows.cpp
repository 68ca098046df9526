#include "data/chat_rows.h"

#include <fmt/ranges.h>

#include <deque>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/records.h"
#include "data/row_mix.h"

namespace scoria::inline data {

ChatRows::ChatRows(const std::vector<Path>& files, const Tokenizer& tokenizer, const Options& options)
    : options_(options) {
  read(files, tokenizer);
  if (const int64_t unit = options.fitting_unit; unit > 0) {
    const int64_t longest =
        std::ssize(std::ranges::max(samples_, {}, [](auto& one) { return one.ids.size(); }).ids) - 1;
    options_.length = std::min(options.length, (longest + unit - 1) / unit * unit);
  }
  pack();
  Digest all;
  int64_t learnt = 0;
  for (const ChatSample& sample : samples_) {
    all.add(sample.ids.data(), sample.ids.size() * sizeof(int32_t));
    all.add(std::string(sample.is_learnt.begin(), sample.is_learnt.end()));
    learnt += std::ranges::count(sample.is_learnt, true);
  }
  digest_ = fmt::format("{} in {} of {}{}", all.finish(), rows(), length(),
                        options.seed ? fmt::format(" shuffled by {}", *options.seed) : "");
  remarks_.insert(remarks_.begin(), fmt::format("{} in {} of {}; {} of their tokens are the assistant's",
                                                count_of(samples_.size(), "conversation"), count_of(rows(), "row"),
                                                length(), with_commas(learnt)));
}

void ChatRows::read(const std::vector<Path>& files, const Tokenizer& tokenizer) {
  ChatTemplate chat(tokenizer);
  int64_t too_long = 0, longest = 0, unanswered = 0;
  for (const Path& file : files) {
    for_each_record(file, [&](const Json& record) {
      // The last token is only ever a target.
      ChatSample sample = chat.sample(conversation_in(record), options_.length + 1);
      const int64_t positions = std::ssize(sample.ids) - 1;
      longest = std::max(longest, positions);
      if (positions > options_.length) {
        ++too_long;
      } else if (std::ranges::count(sample.is_learnt, true) == 0) {
        ++unanswered;
      } else {
        samples_.push_back(std::move(sample));
      }
      return true;
    });
  }
  const int64_t all = std::ssize(samples_) + too_long + unanswered;
  if (too_long > 0)
    remarks_.push_back(fmt::format("left out: {} of {}, for being longer than the context of {}; the longest needs {}",
                                   with_commas(too_long), count_of(all, "conversation"), options_.length, longest));
  if (unanswered > 0)
    remarks_.push_back(fmt::format("left out: {} of {}, for having no message of the role 'assistant'",
                                   with_commas(unanswered), count_of(all, "conversation")));
  if (samples_.empty())
    refuse("{}: there is no conversation to train on\n{}", files.at(0).string(),
           all == 0 ? "It has no row." : fmt::format("{}", fmt::join(remarks_, "\n")));
}

// Each goes into the first of a few open rows that has room, as in torchtitan. So the order changes only a little.
void ChatRows::pack() {
  constexpr size_t kOpenRows = 8;
  std::deque<std::pair<size_t, int64_t>> open;  // Rows, with their room.
  const int64_t count = std::ssize(samples_);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t sample = options_.seed ? shuffled(i, count, std::to_string(*options_.seed)) : i;
    const int64_t positions = std::ssize(samples_[sample].ids) - 1;
    auto row = std::ranges::find_if(open, [&](const auto& entry) { return entry.second >= positions; });
    if (row == open.end() || !options_.shares_rows) {
      if (open.size() == kOpenRows) open.pop_front();
      row = open.emplace(open.end(), rows_.size(), options_.length);
      rows_.emplace_back();
    }
    rows_[row->first].push_back(sample);
    row->second -= positions;
  }
}

const std::vector<int64_t>& ChatRows::samples_of(int64_t row) const {
  if (!options_.seed) return rows_[row % rows()];
  return rows_[shuffled(row % rows(), rows(), fmt::format("{} {}", *options_.seed, row / rows()))];
}

ChatRows::Row ChatRows::row(int64_t number) const {
  Row row;
  for (const int64_t index : samples_of(number)) {
    const auto& [ids, is_learnt] = samples_[index];
    for (size_t i = 0; i + 1 < ids.size(); ++i) {
      row.tokens.push_back(ids[i]);
      row.targets.push_back(is_learnt[i + 1] ? ids[i + 1] : -1);
      row.starts.push_back(i == 0 ? 1 : 0);
    }
  }
  row.tokens.resize(options_.length, 0);
  row.targets.resize(options_.length, -1);
  row.starts.resize(options_.length, 1);  // Padding then costs attention nothing.
  return row;
}

int64_t ChatRows::targets_in(int64_t number) const {
  int64_t count = 0;
  for (const int64_t index : samples_of(number)) count += std::ranges::count(samples_[index].is_learnt, true);
  return count;
}

FirstRow first_row_of(const std::vector<Path>& files) {
  FirstRow first;
  if (files.empty() || !std::filesystem::is_regular_file(files[0]) || !holds_records(files[0])) return first;
  for_each_record(files[0], [&](const Json& record) {
    first = {is_conversation(record), record.contains("text")};
    return false;
  });
  return first;
}

}  // namespace scoria::inline data
