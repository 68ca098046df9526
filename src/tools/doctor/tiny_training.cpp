#include "tools/doctor/tiny_training.h"

#include <fmt/format.h>

#include <numeric>

#include "tasks/text/language_model.h"

namespace scoria::inline doctor {
namespace {

constexpr int64_t kTinyRows = 2, kTinyContext = 32, kSteps = 3;

NamedValues text_of(int step) {
  NamedValues text;
  // Each token follows from the one before, so the loss falls at once.
  for (int64_t i = 0, token = step; i < kTinyRows * kTinyContext; ++i) {
    text["tokens"].push_back(static_cast<double>(token));
    token = (5 * token + 3) % (kTinyVocab - 16);
    text["targets"].push_back(static_cast<double>(token));
  }
  return text;
}

}  // namespace

Program record_tiny_gpt(DType precision) {
  text::RunSettings settings{.hypers = {{"depth", "2"}, {"aspect_ratio", "32"}, {"head_dim", "32"}, {"kv_heads", "1"}},
                             .precision = name_of_precision(precision),
                             .vocab = kTinyVocab,
                             .seq_len = kTinyContext,
                             .batch_size = kTinyRows,
                             .total_batch_size = kTinyRows * kTinyContext};
  return text::record(BuiltRecipe(kTextModel, "gpt"), settings);
}

TinyTraining::TinyTraining(const Program& program) {
  for (const StateInfo& state : program.state) {
    kinds_[state.name] = state.kind == StateKind::parameter ? "weights"
                         : state.kind == StateKind::saved   ? "optimizer's state"
                                                            : "gradients";
  }
  Interpreter interpreter(program);
  const auto snapshot = [&] {
    NamedValues all;
    for (const StateInfo& state : program.state) all[state.name] = interpreter.state(state.name);
    return all;
  };
  const auto run = [&](const char* function, int step, const NamedValues& inputs) {
    Call& call = calls_.emplace_back(Call{.function = function, .step = step, .inputs = inputs, .before = snapshot()});
    call.outputs = interpreter.run(function, inputs);
    call.after = snapshot();
  };
  for (const char* function : {"init", "init_state"}) run(function, 0, {{"seed", {1}}});
  for (int step = 0; step < kSteps; ++step) {
    const NamedValues clock{{"seed", {1}}, {"step", {static_cast<double>(step)}}, {"progress", {0.25 * step}}};
    NamedValues inputs = text_of(step);
    inputs.insert(clock.begin(), clock.end());
    run("micro_step", step, inputs);
    run("update", step, clock);
  }
  run("evaluate", kSteps, text_of(kSteps - 1));
}

TinyTraining::Errors TinyTraining::errors_of(Session& session) const {
  Errors errors;
  for (const Call& call : calls_) {
    NamedValues written;  // As the device holds them.
    for (const auto& [name, slot] : session.plan().state) {
      write_values(session, slot, call.before.at(name));
      written[name] = read_values(session, slot);
    }
    const NamedValues outputs = run_function(session, call.function, call.inputs);
    for (const auto& [name, values] : outputs) {
      if (!name.starts_with("loss")) continue;
      const auto total = [](const Values& terms) { return Values{std::reduce(terms.begin(), terms.end())}; };
      errors.losses[fmt::format("the loss of step {}", call.step)] =
          relative_error(total(values), total(call.outputs.at(name)));
    }
    // By kind, so that large moments hide no wrong weight.
    std::map<std::string_view, std::pair<Values, Values>> changes;
    for (const auto& [name, slot] : session.plan().state) {
      auto& [own, expected] = changes[kinds_.at(name)];
      std::ranges::transform(read_values(session, slot), written[name], std::back_inserter(own), std::minus());
      std::ranges::transform(call.after.at(name), call.before.at(name), std::back_inserter(expected), std::minus());
    }
    for (const auto& [kind, both] : changes) {
      errors.changes[fmt::format("what {} of step {} adds to the {}", call.function, call.step, kind)] =
          relative_error(both.first, both.second);
    }
  }
  return errors;
}

}  // namespace scoria::inline doctor
