#include "tasks/text/stream_feeder.h"

#include <numeric>

#include "tasks/text/evaluation.h"

namespace scoria::text {

int64_t StreamFeeder::feed(int64_t position, int32_t /*call*/, Trainer& trainer, const std::string& function) {
  feed_rows(trainer.session(), function, own_rows_, [&](int64_t row) {
    rows_.read(position + row * std::ssize(row_), row_);
    std::ranges::replace_copy(std::span(row_).last(shape_.length), targets_.begin(), relabel_.bos, relabel_.eos);
    return std::pair(std::span(row_).first(shape_.length), std::span(targets_));
  });
  return position + shape_.rows * std::ssize(row_);
}

// With all of the data, the last batch loops round to the start, and those targets do not count.
StreamFeeder::Score StreamFeeder::score(Trainer& trainer, int64_t calls) {
  const int64_t in_last_row = std::max<int64_t>(rows_.first().tokens() % std::ssize(row_) - 1, 0);
  std::vector<float> losses(shape_.rows * shape_.length);
  const int64_t targets =
      calls > 0 ? calls * std::ssize(losses) : rows_.first().tokens() / std::ssize(row_) * shape_.length + in_last_row;
  double total = 0;
  for (int64_t done = 0, position = 0; done < targets; done += std::ssize(losses)) {
    position = feed(position, 0, trainer, "evaluate");
    trainer.run_seeded("evaluate");
    trainer.session().get_output("evaluate", "losses", losses);
    total = std::accumulate(losses.begin(), losses.begin() + std::min(std::ssize(losses), targets - done), total);
  }
  return {total / static_cast<double>(targets), targets};
}

}  // namespace scoria::text
