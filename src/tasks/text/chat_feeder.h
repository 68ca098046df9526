#pragma once

#include "data/chat_rows.h"
#include "tasks/text/stream_feeder.h"

namespace scoria::text {

// Gives a rank its own rows of conversations. A row counts as one token more than the context, as a stream's does.
class ChatFeeder final : public RowFeeder {
 public:
  // `shape` is that of one call, on all ranks together, and a step has `calls` of those.
  ChatFeeder(const ChatRows& rows, BatchShape shape, RowShare share, int64_t calls)
      : rows_(rows), shape_(shape), share_(share), calls_(calls) {}

  int64_t feed(int64_t position, int32_t call, Trainer& trainer, const std::string& function) override;
  Score score(Trainer& trainer, int64_t calls) override;

 private:
  int64_t targets_in(int64_t first_row, int64_t rows) const;

  const ChatRows& rows_;
  BatchShape shape_;
  RowShare share_;
  int64_t calls_;
};

}  // namespace scoria::text
