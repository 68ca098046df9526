#include "tasks/text/audit.h"

#include <fmt/format.h>

#include <cmath>
#include <random>

#include "tasks/text/evaluation.h"

namespace scoria::text {
namespace {

// In nats. A causal model repeats its bits, unless it takes a softmax's maximum over masked positions too.
constexpr float kLeastLeak = 1e-5F;
constexpr int64_t kLeastCuts = 14;

// Scores one batch again and again, with the same targets and some of its tokens replaced.
class LeakProbe {
 public:
  LeakProbe(Session& session, const Corpus& corpus, const RunSettings& settings)
      : session_(session),
        settings_(settings),
        batch_(corpus.train(), settings),
        random_(static_cast<uint64_t>(settings.seed)) {
    session.set_scalar("evaluate", "seed", static_cast<int32_t>(settings.seed));
    batch_.packer.next_batch(batch_.tokens, batch_.targets);
    untouched_ = losses_of(batch_.tokens);
  }

  // Each pass leaves the first or the last row whole, and cuts every other row at a place of its own.
  std::string run() {
    const int64_t rows = settings_.batch_size;
    for (int64_t pass = 0; pass < 2 || cuts_ < kLeastCuts; ++pass) {
      const int64_t whole_row = rows == 1 ? -1 : pass % 2 * (rows - 1);
      std::vector<int64_t> kept(rows);
      for (int64_t row = 0; row < rows; ++row) kept[row] = row == whole_row ? settings_.seq_len : next_cut();
      if (const std::optional<Move> move = largest_move(kept)) return explain(*move, kept[move->row]);
    }
    return "";
  }

 private:
  struct Move {
    int64_t row, position;
    float nats;
  };

  // Both ends first, where a leak through a shift or a wrap-around shows.
  int64_t next_cut() {
    const int64_t most = std::max<int64_t>(settings_.seq_len - 1, 1);
    const int64_t cut = cuts_++;
    return cut == 0 ? 1 : cut == 1 ? most : 1 + static_cast<int64_t>(random_() % most);
  }

  std::vector<float> losses_of(const std::vector<int32_t>& tokens) {
    std::vector<float> losses(tokens.size());
    session_.set_input<int32_t>("evaluate", "tokens", tokens);
    session_.set_input<int32_t>("evaluate", "targets", batch_.targets);
    session_.run("evaluate");
    session_.get_output("evaluate", "losses", losses);
    return losses;
  }

  // Replaces all but the first `kept` tokens of each row, and compares the losses of those.
  std::optional<Move> largest_move(const std::vector<int64_t>& kept) {
    const int64_t length = settings_.seq_len;
    std::vector<int32_t> tokens = batch_.tokens;
    for (int64_t i = 0; i < std::ssize(tokens); ++i) {
      if (i % length >= kept[i / length])
        tokens[i] = static_cast<int32_t>((tokens[i] + 1 + random_() % (settings_.vocab - 1)) % settings_.vocab);
    }
    const std::vector<float> losses = losses_of(tokens);
    Move largest{0, 0, 0};
    for (int64_t i = 0; i < std::ssize(tokens); ++i) {
      const float nats = std::abs(losses[i] - untouched_[i]);
      if (i % length < kept[i / length] && nats > largest.nats) largest = {i / length, i % length, nats};
    }
    return largest.nats > kLeastLeak ? std::optional(largest) : std::nullopt;
  }

  std::string explain(const Move& move, int64_t cut) {
    std::vector<int64_t> kept(settings_.batch_size, settings_.seq_len);
    kept[move.row] = cut;
    if (const std::optional<Move> alone = largest_move(kept); alone && alone->row == move.row) {
      return fmt::format(
          "the model is not causal: it sees future tokens. Its loss at position {} moved by {:.2g} when the tokens "
          "from {} on were changed",
          alone->position, alone->nats, cut);
    }
    return fmt::format(
        "the model is not causal: it sees other rows of the batch. Its loss at position {} moved by {:.2g} when "
        "they were changed",
        move.position, move.nats);
  }

  Session& session_;
  const RunSettings& settings_;
  BatchFeeder batch_;
  std::mt19937_64 random_;
  std::vector<float> untouched_;
  int64_t cuts_ = 0;
};

}  // namespace

std::string find_training_in_evaluation(const Program& program) {
  const Function& evaluate = *program.find("evaluate");
  const auto fault = [&](const Node& node, const std::string& deed) {
    return fmt::format("{}: the recipe trains during evaluation: it {}; do that only if (training())",
                       program.place_of(node.origin), deed);
  };
  if (!evaluate.assignments.empty()) {
    const auto [state, node] = *evaluate.assignments.begin();
    return fault(evaluate.nodes[node], fmt::format("assigns to '{}'", program.state[state].name));
  }
  for (const Node& node : evaluate.nodes) {
    if (node.origin.phase != Phase::forward) return fault(node, "takes a gradient");
  }
  return "";
}

std::string find_leak(Session& session, const Corpus& corpus, const RunSettings& settings) {
  return LeakProbe(session, corpus, settings).run();
}

}  // namespace scoria::text
