#include "engine/compiler/parallel/schedule.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "engine/graph/graph.h"

namespace scoria::inline compiler {
namespace {

using Kind = Action::Kind;
constexpr std::string_view kLetters = "FIW";

// What must be done before it.
std::vector<Action> needs_of(const Action& action, int stages) {
  const auto& [stage, kind, micro_batch, overlaps] = action;
  if (kind == Kind::weight_gradient) return {{stage, Kind::input_gradient, micro_batch}};
  if (kind == Kind::forward)
    return stage == 0 ? std::vector<Action>() : std::vector{Action{stage - 1, kind, micro_batch}};
  return {stage + 1 == stages ? Action{stage, Kind::forward, micro_batch} : Action{stage + 1, kind, micro_batch}};
}

bool is_ready(const Action& action, const std::set<Action>& done, int stages) {
  return std::ranges::all_of(needs_of(action, stages), [&](const Action& need) { return done.contains(need); });
}

// Micro-batches pass through a rank's stages in rounds. After `warm_up` forward passes, each is followed by a backward
// one, whose weight gradient waits for `delay` more.
std::vector<Action> looped_row(int rank, int ranks, int stages, int micro_batches, int round, int warm_up, int delay) {
  std::vector<Action> forward, backward, row;
  for (int first = 0; first < micro_batches; first += round) {
    for (int loop = 0; loop < stages; loop += ranks) {
      for (int micro_batch = first; micro_batch < first + round; ++micro_batch) {
        forward.push_back({rank + loop, Kind::forward, micro_batch});
        backward.push_back({rank + stages - ranks - loop, Kind::input_gradient, micro_batch});
      }
    }
  }
  const int count = static_cast<int>(forward.size());
  const auto is_valid = [&](int i) { return i >= 0 && i < count; };
  for (int i = 0; i < count + warm_up + delay; ++i) {
    if (is_valid(i)) row.push_back(forward[i]);
    if (is_valid(i - warm_up)) row.push_back(backward[i - warm_up]);
    if (!is_valid(i - warm_up - delay)) continue;
    row.push_back(backward[i - warm_up - delay]);
    row.back().kind = Kind::weight_gradient;
  }
  return row;
}

// A rank takes an input gradient if it can, else a forward pass, and fills what time is left with weight gradients.
// A stage holds at most one micro-batch for each stage from it to the last, and one more.
Schedule v_schedule(int ranks, int stages, int micro_batches) {
  Schedule schedule(ranks);
  std::set<Action> done;
  std::map<std::pair<int, Kind>, int> next;
  const auto choose = [&](int rank) -> std::optional<Action> {
    for (const Kind kind : {Kind::input_gradient, Kind::forward, Kind::weight_gradient}) {
      for (const int stage : {stages - 1 - rank, rank}) {
        const Action action{stage, kind, next[{stage, kind}]};
        const bool is_full =
            kind == Kind::forward && action.micro_batch - next[{stage, Kind::weight_gradient}] > stages - stage;
        if (action.micro_batch < micro_batches && !is_full && is_ready(action, done, stages)) return action;
      }
    }
    return std::nullopt;
  };
  while (std::ssize(done) < std::ssize(kLetters) * stages * micro_batches) {
    std::vector<Action> now;
    for (int rank = 0; rank < ranks; ++rank) {
      if (const std::optional<Action> action = choose(rank)) now.push_back(schedule[rank].emplace_back(*action));
    }
    for (const Action& action : now) ++next[{action.stage, action.kind}];
    done.insert(now.begin(), now.end());
  }
  return schedule;
}

// DualPipeV (DeepSeek-AI, 2025). A rank has a stage on the way down the V and one on the way up. Once the pipeline is
// full, each forward pass of one runs beside a backward pass of the other, so that either computes while the other's
// rows are with their experts. While it fills and empties, weight gradients are put off into the gaps.
class DualPipeRow {
 public:
  DualPipeRow(int rank, int ranks, int micro_batches) {
    const int down = rank, up = 2 * ranks - 1 - rank, later = ranks - 1 - rank;
    for (int i = 0; i < 2 * later; ++i) forward(down);
    for (int i = 0; i <= rank; ++i) {
      forward(down);
      forward(up);
    }
    for (int i = 0; i < later; ++i) {
      backward(up, /*is_whole=*/true);
      forward(up);
    }
    for (int i = 0; i <= micro_batches - 2 * ranks + rank; ++i) {
      // At the V's turn, the first backward pass need not wait for its partner.
      both(down, up, /*overlap=*/i > 0 || later > 0);
      both(up, down);
    }
    for (int i = 0; i < later; ++i) {
      backward(up, /*is_whole=*/true);
      both(up, down);
    }
    // The second half of these leave their weight gradients for later.
    for (int i = 0; i < 2 * (rank + 1); ++i) backward(i % 2 == 0 ? up : down, /*is_whole=*/i <= rank);
    for (int i = 0; i < later; ++i) {
      weight_gradient();
      backward(down, /*is_whole=*/false);
    }
    while (!put_off_.empty()) weight_gradient();
  }

  std::vector<Action> actions;

 private:
  void forward(int stage) { actions.push_back({stage, Kind::forward, done_[{stage, Kind::forward}]++}); }

  void backward(int stage, bool is_whole, bool overlaps = false) {
    const int micro_batch = done_[{stage, Kind::input_gradient}]++;
    actions.push_back({stage, Kind::input_gradient, micro_batch, overlaps});
    const Action rest{stage, Kind::weight_gradient, micro_batch};
    is_whole ? actions.push_back(rest) : put_off_.push_back(rest);
  }

  void both(int forward_stage, int backward_stage, bool overlap = true) {
    forward(forward_stage);
    backward(backward_stage, /*is_whole=*/true, overlap);
  }

  void weight_gradient() {
    actions.push_back(put_off_.front());
    put_off_.pop_front();
  }

  std::map<std::pair<int, Kind>, int> done_;
  std::deque<Action> put_off_;
};

void check_actions(const Schedule& schedule, int stages, int micro_batches) {
  std::set<Action> listed;
  std::map<int, size_t> rank_of_stage;
  for (size_t rank = 0; rank < schedule.size(); ++rank) {
    if (schedule[rank].empty()) refuse("rank {} has nothing to do", rank);
    for (const Action& action : schedule[rank]) {
      if (action.stage >= stages || action.micro_batch >= micro_batches) {
        refuse("it has {}, but there are {} and {}", action.text(), count_of(stages, "stage"),
               fmt::format("{} micro-batch{}", micro_batches, micro_batches == 1 ? "" : "es"));
      }
      if (!listed.insert(action).second) refuse("it has {} twice", action.text());
      if (const size_t first = rank_of_stage.try_emplace(action.stage, rank).first->second; first != rank)
        refuse("stage {} is on both rank {} and rank {}", action.stage, first, rank);
    }
  }
  for (int i = 0; i < stages * micro_batches; ++i) {
    for (const Kind kind : {Kind::forward, Kind::input_gradient, Kind::weight_gradient}) {
      const Action action{i / micro_batches, kind, i % micro_batches};
      if (!listed.contains(action)) refuse("it lacks {}", action.text());
    }
  }
}

}  // namespace

std::string Action::text() const {
  return fmt::format("{}{}{}", stage, kLetters[static_cast<size_t>(kind)], micro_batch);
}

Schedule make_schedule(ScheduleKind kind, int ranks, int stages, int micro_batches) {
  if (kind == ScheduleKind::v_zero_bubble) return v_schedule(ranks, stages, micro_batches);
  Schedule schedule;
  if (kind == ScheduleKind::dual_pipe_v) {
    for (int rank = 0; rank < ranks; ++rank) schedule.push_back(DualPipeRow(rank, ranks, micro_batches).actions);
    return schedule;
  }
  // A round must be long enough for its first micro-batch to come back to rank 0.
  int round = kind == ScheduleKind::gpipe ? micro_batches : std::min(ranks, micro_batches);
  while (micro_batches % round != 0) ++round;
  const int loops = stages / ranks;
  const bool is_split = kind == ScheduleKind::interleaved_zero_bubble;
  for (int rank = 0; rank < ranks; ++rank) {
    const int warm_up = (loops - 1) * round + (ranks - 1 - rank) * (loops > 1 && !is_split ? 2 : 1);
    schedule.push_back(looped_row(rank, ranks, stages, micro_batches, round,
                                  kind == ScheduleKind::gpipe ? loops * micro_batches : warm_up, is_split ? rank : 0));
  }
  return schedule;
}

Schedule parse_schedule(std::string_view csv) {
  std::string text(csv);
  // As spreadsheets save it.
  std::ranges::replace_if(text, [](char letter) { return letter == ';' || letter == '\t'; }, ',');
  std::erase(text, '"');
  Schedule schedule;
  int line_number = 0;
  for (const std::string& line : split(text, '\n')) {
    ++line_number;
    std::vector<Action> row;
    for (const std::string& padded : split(line, ',')) {
      const std::string cell = lower_case(std::string(trimmed(padded)));
      if (cell.empty() || cell == "sep=") continue;
      const size_t at = std::min(cell.find_first_of("fiwb"), cell.size() - 1);
      const int stage = whole_number<int>(cell.substr(0, at)).value_or(-1);
      const int micro_batch = whole_number<int>(cell.substr(at + 1)).value_or(-1);
      if (stage < 0 || micro_batch < 0) {
        refuse("line {}: '{}' is no action; expected a stage, then F, I, W or B, then a micro-batch, as in 2F0",
               line_number, last_line(padded));
      }
      if (cell[at] == 'f') row.push_back({stage, Kind::forward, micro_batch});
      if (cell[at] == 'i' || cell[at] == 'b') row.push_back({stage, Kind::input_gradient, micro_batch});
      if (cell[at] == 'w' || cell[at] == 'b') row.push_back({stage, Kind::weight_gradient, micro_batch});
    }
    if (!row.empty()) schedule.push_back(std::move(row));
  }
  return schedule;
}

std::vector<TimedAction> simulate(const Schedule& schedule, int stages, int micro_batches) {
  check_actions(schedule, stages, micro_batches);
  std::vector<TimedAction> timeline;
  std::vector<size_t> next(schedule.size());
  std::set<Action> done;
  for (int time = 0;; ++time) {
    const size_t before = timeline.size();
    std::string stuck;
    for (int rank = 0; rank < std::ssize(schedule); ++rank) {
      if (next[rank] == schedule[rank].size()) continue;
      const Action& action = schedule[rank][next[rank]];
      const bool is_pair = next[rank] + 1 < schedule[rank].size() && schedule[rank][next[rank] + 1].overlaps;
      if (is_ready(action, done, stages) && (!is_pair || is_ready(schedule[rank][next[rank] + 1], done, stages))) {
        for (int i = 0; i < (is_pair ? 2 : 1); ++i) timeline.push_back({schedule[rank][next[rank]++], rank, time});
      } else {
        stuck += fmt::format("{}{} waits for {}", stuck.empty() ? "" : ", ", action.text(),
                             needs_of(action, stages)[0].text());
      }
    }
    if (timeline.size() == before && stuck.empty()) return timeline;
    if (timeline.size() == before) refuse("it would never finish: {}", stuck);
    for (size_t i = before; i < timeline.size(); ++i) done.insert(timeline[i].action);
  }
}

int Pipeline::stage_of_block(int block) const {
  if (block < 0) return block == kAfterBlocks ? stages() - 1 : 0;
  return static_cast<int>(std::ranges::upper_bound(first_blocks, block) - first_blocks.begin()) - 1;
}

int Pipeline::rank_of_stage(int stage) const {
  const auto has_it = [&](const std::vector<Action>& row) {
    return std::ranges::count(row, stage, &Action::stage) > 0;
  };
  return schedule.empty() ? 0 : static_cast<int>(std::ranges::find_if(schedule, has_it) - schedule.begin());
}

}  // namespace scoria::inline compiler
