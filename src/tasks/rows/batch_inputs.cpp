#include "tasks/rows/batch_inputs.h"

#include <algorithm>

#include "engine/compiler/library_ops.h"
#include "engine/device/world.h"

namespace scoria::rows {
namespace {

template <class T>
void feed_rows(const std::vector<T>& values, T padding, int64_t rows, const Slot& slot, Session& session) {
  const World& world = World::current();
  const int64_t own = product(slot.shape);
  const int64_t first = slot.shape[0] == rows ? 0 : part_start(rows, world.rank(), world.size()) * slot.shape[1];
  if (first + own <= std::ssize(values)) return session.write(slot, values.data() + first, slot.bytes());
  std::vector<T> padded(own, padding);
  std::copy(values.begin() + std::min(first, std::ssize(values)), values.end(), padded.begin());
  session.write(slot, padded.data(), slot.bytes());
}

}  // namespace

void feed_batch(const RowBatch& batch, int64_t rows, Session& session, const std::string& function) {
  const std::map<std::string, Slot>& inputs = session.plan().functions.at(function).inputs;
  const auto feed = [&]<class T>(const char* name, const std::vector<T>& values, std::type_identity_t<T> padding) {
    const auto found = inputs.find(name);
    if (found != inputs.end())
      feed_rows(values, padding, found->second.shape.size() > 1 ? rows : found->second.shape[0], found->second,
                session);
  };
  feed("ids", batch.ids, -1);
  feed("dense", batch.dense, 0);
  feed("labels", batch.labels, 0);
  feed("weights", std::vector<float>(batch.count, 1), 0);
  feed("sample_weights", batch.weights, 0);
  feed("targets", batch.targets, -1);
  feed("log_q_of_targets", batch.log_q_of_targets, 0);
  feed("negatives", batch.negatives, -1);
  feed("log_q_of_negatives", batch.log_q_of_negatives, 0);
}

}  // namespace scoria::rows
