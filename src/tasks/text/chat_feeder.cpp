#include "tasks/text/chat_feeder.h"

#include <numeric>

namespace scoria::text {

int64_t ChatFeeder::targets_in(int64_t first_row, int64_t rows) const {
  int64_t count = 0;
  for (int64_t row = first_row; row < first_row + rows; ++row) count += rows_.targets_in(row);
  return count;
}

int64_t ChatFeeder::feed(int64_t position, int32_t call, Trainer& trainer, const std::string& function) {
  const int64_t first = position / (shape_.length + 1);
  std::map<std::string, std::vector<int32_t>> inputs;
  for (const int64_t own : share_.own_rows(shape_.rows)) {
    const ChatRows::Row row = rows_.row(first + own);
    for (const auto& [name, values] :
         {std::pair{"tokens", &row.tokens}, {"targets", &row.targets}, {"starts", &row.starts}})
      inputs[name].insert(inputs[name].end(), values->begin(), values->end());
  }
  Session& session = trainer.session();
  const auto& taken = session.plan().functions.at(function).inputs;
  if (rows_.shares_rows() && !taken.contains("starts"))
    refuse("the recipe does not call sequence_of() or sample_starts(), so packed conversations would see each other");
  for (const auto& [name, values] : inputs) {
    if (taken.contains(name)) session.set_input<int32_t>(function, name, values);
  }
  if (taken.contains("counted")) {
    const auto in_step = static_cast<double>(targets_in(first - call * shape_.rows, calls_ * shape_.rows));
    session.set_scalar(function, "counted",
                       static_cast<float>(in_step / static_cast<double>(calls_ * share_.micro_batches)));
  }
  return position + shape_.rows * (shape_.length + 1);
}

// The last batch may loop round to the start, and those rows do not count.
RowFeeder::Score ChatFeeder::score(Trainer& trainer, int64_t calls) {
  const int64_t rows = calls > 0 ? std::min(calls * shape_.rows, rows_.rows()) : rows_.rows();
  std::vector<float> losses(shape_.rows * shape_.length);
  double total = 0;
  for (int64_t done = 0; done < rows; done += shape_.rows) {
    feed(done * (shape_.length + 1), 0, trainer, "evaluate");
    trainer.run_seeded("evaluate");
    trainer.session().get_output("evaluate", "losses", losses);
    total = std::accumulate(losses.begin(), losses.begin() + std::min(shape_.rows, rows - done) * shape_.length, total);
  }
  const int64_t targets = targets_in(0, rows);
  return {total / static_cast<double>(targets), targets};
}

}  // namespace scoria::text
