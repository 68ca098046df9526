#pragma once

// The order in which the ranks of a pipeline work.

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace scoria::inline compiler {

struct Action {
  enum class Kind : uint8_t { forward, input_gradient, weight_gradient };
  int stage = 0;
  Kind kind = Kind::forward;
  int micro_batch = 0;

  // It runs together with the action before it, and they take turns at their exchanges.
  bool overlaps = false;

  auto operator<=>(const Action& other) const {
    return std::tie(stage, kind, micro_batch) <=> std::tie(other.stage, other.kind, other.micro_batch);
  }
  bool operator==(const Action& other) const { return std::is_eq(*this <=> other); }
  // As in a schedule's file: "2F0".
  std::string text() const;
};

using Schedule = std::vector<std::vector<Action>>;  // By rank.

enum class ScheduleKind : uint8_t { gpipe, one_f_one_b, interleaved_zero_bubble, v_zero_bubble, dual_pipe_v };

// With several stages on a rank, gpipe goes breadth first and one_f_one_b interleaves them. A V has two on each rank,
// and dual_pipe_v needs a micro-batch for each stage.
Schedule make_schedule(ScheduleKind kind, int ranks, int stages, int micro_batches);
// A row for each rank, of cells such as 2F0: stage, action and micro-batch. The actions are F, I, W, and B for both.
Schedule parse_schedule(std::string_view csv);

struct TimedAction {
  Action action;
  int rank;
  int start;  // Each takes one unit of time, which those that overlap share.
};

// In the order of their starts, if each rank runs its next action as soon as it can. Refuses a schedule that lacks or
// repeats an action, has a stage on two ranks, or would never finish.
std::vector<TimedAction> simulate(const Schedule& schedule, int stages, int micro_batches);

struct Pipeline {
  std::vector<int> first_blocks{
      0};  // Of each stage. The first also has what precedes the blocks, the last what follows.
  int micro_batches = 1;
  Schedule schedule;

  int stages() const { return static_cast<int>(first_blocks.size()); }
  int stage_of_block(int block) const;
  int rank_of_stage(int stage) const;
};

}  // namespace scoria::inline compiler
