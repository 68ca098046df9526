// Level 3: trains the same GPT from the same start, again and again. Every round must end on the same bits.
#include <fmt/format.h>

#include <cmath>

#include "base/hash.h"
#include "base/text.h"
#include "fleet/messages.h"
#include "tasks/text/language_model.h"
#include "tools/doctor/probe.h"
#include "tools/doctor/tiny_training.h"

namespace scoria::inline doctor {
namespace {

// A large round is long enough for the work to outweigh reading its state back.
constexpr int kSmallSteps = 3, kLargeSteps = 100;
constexpr int64_t kVocab = 8192, kContext = 1024, kRows = 8;

Program record_large_gpt() {
  text::RunSettings settings{.hypers = {{"depth", "2"}, {"aspect_ratio", "512"}},
                             .precision = "bf16",
                             .vocab = kVocab,
                             .seq_len = kContext,
                             .batch_size = kRows,
                             .total_batch_size = kRows * kContext};
  return text::record(BuiltRecipe(kTextModel, "gpt"), settings);
}

class Round {
 public:
  Round(Session& session, bool is_large) : session_(session), losses_(is_large ? kLargeSteps : kSmallSteps) {
    const int64_t tokens = product(session.plan().functions.at("micro_step").inputs.at("tokens").shape);
    for (const uint32_t word : noise(tokens + losses_.size(), 1))
      text_.push_back(static_cast<int32_t>(word % (is_large ? kVocab : kTinyVocab)));
  }

  int steps() const { return static_cast<int>(losses_.size()); }
  bool has_finite_losses() const {
    return std::ranges::all_of(losses_, [](float loss) { return std::isfinite(loss); });
  }

  void queue() {
    for (const char* function : {"init", "init_state"}) run(function, 0);
    const std::span<const int32_t> text(text_);
    for (int step = 0; step < steps(); ++step) {
      session_.set_input("micro_step", "tokens", text.subspan(step, text.size() - steps()));
      session_.set_input("micro_step", "targets", text.subspan(step + 1, text.size() - steps()));
      run("micro_step", step);
      session_.read_later(session_.plan().functions.at("micro_step").outputs.at("loss"), &losses_[step], sizeof(float));
      run("update", step);
    }
  }

  std::string digest_of_results() {
    Digest all;
    all.add(losses_.data(), losses_.size() * sizeof(float));
    for (const auto& [name, slot] : session_.plan().state) {
      bytes_.resize(slot.bytes());
      session_.read(slot, bytes_.data(), slot.bytes());
      all.add(bytes_);
    }
    return all.finish();
  }

 private:
  void run(const char* function, int32_t step) {
    for (const auto& [name, slot] : session_.plan().functions.at(function).inputs) {
      if (name == "seed" || name == "micro_batch") session_.set_scalar(function, name, int32_t{0});
      if (name == "step") session_.set_scalar(function, name, step);
      if (name == "progress")
        session_.set_scalar(function, name, static_cast<float>(step) / static_cast<float>(steps()));
    }
    session_.run(function);
  }

  Session& session_;
  std::vector<float> losses_;
  std::vector<int32_t> text_;
  std::string bytes_;
};

}  // namespace

Plan burn_in_plan(const Target& target, bool is_large) {
  return compile(is_large ? record_large_gpt() : record_tiny_gpt(target.fastest_precision), target,
                 text::training_functions());
}

void probe_burn_in(Device& device, double seconds, bool is_large) {
  tell_parent("stage", "training");
  Session session(burn_in_plan(device.target(), is_large), device);
  Round round(session, is_large);
  std::string first;
  double training_seconds = 0;
  int rounds = 0;
  for (const Stopwatch clock; rounds < 2 || clock.seconds() < seconds; ++rounds) {
    const double taken = device.seconds_of([&] { round.queue(); });
    const std::string bits = round.digest_of_results();
    if (rounds == 0) tell_parent("digest", first = bits);
    if (!round.has_finite_losses())
      return tell_fault("silent_corruption",
                        fmt::format("gave a loss that is not a number in round {} of the burn-in", rounds + 1));
    if (bits != first) {
      return tell_fault("silent_corruption",
                        fmt::format("ended round {} of the burn-in on other bits than its first, after {}", rounds + 1,
                                    format_duration(clock.seconds())));
    }
    // The first also builds graphs.
    if (rounds > 0) training_seconds += taken;
  }
  const double rate = (rounds - 1) * round.steps() / std::max(training_seconds, 1e-9);
  tell_parent("rate", {{"name", "burn_in_steps_per_second"}, {"size", 0}, {"value", rate}});
  tell_parent("measured", {{"burn_in_rounds", rounds}, {"burn_in_steps_per_second", rate}});
}

}  // namespace scoria::inline doctor
