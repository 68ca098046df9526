#include "doctor/tiny_training.h"

#include <fmt/format.h>

#include "train/language_model.h"
#include "train/recipe.h"

namespace scoria {
namespace {

constexpr int64_t kTinyRows = 2, kTinyContext = 32, kSteps = 3;
constexpr const char* kGradients = "the last gradients";

// `run(function, inputs)` gives a function's outputs, and `state(name)` a piece of state.
template <class Run, class State>
NamedValues train_with(const std::vector<std::string>& gradient_names, Run run, State state) {
  NamedValues results, text;
  for (const char* function : {"init", "init_state"}) run(function, {{"seed", {1}}});
  for (int step = 0; step < kSteps; ++step) {
    text.clear();
    // Each token follows from the one before, so the loss falls at once.
    for (int64_t i = 0, token = step; i < kTinyRows * kTinyContext; ++i) {
      text["tokens"].push_back(static_cast<double>(token));
      token = (5 * token + 3) % (kTinyVocab - 16);
      text["targets"].push_back(static_cast<double>(token));
    }
    const NamedValues clock{{"seed", {1}}, {"step", {static_cast<double>(step)}}, {"progress", {0.25 * step}}};
    NamedValues inputs = text;
    inputs.insert(clock.begin(), clock.end());
    results[fmt::format("the loss of step {}", step)] = run("micro_step", inputs).at("loss");
    Values& gradients = results[kGradients] = {};
    for (const std::string& name : gradient_names) std::ranges::copy(state(name), std::back_inserter(gradients));
    run("update", clock);
  }
  double total = 0;
  for (const NamedValues outputs = run("evaluate", text); const double loss : outputs.at("losses")) total += loss;
  results["the evaluated loss"] = {total};
  return results;
}

}  // namespace

Program record_tiny_gpt(DType precision) {
  // The first gradients of the residual weights are pure rounding, whose sign Adam would turn into a whole step.
  RunSettings settings{.hypers = {{"depth", "2"},
                                  {"aspect_ratio", "32"},
                                  {"head_dim", "32"},
                                  {"kv_heads", "1"},
                                  {"embedding_lr", "0.05"},
                                  {"scalar_lr", "1e-7"}},
                       .precision = precision == DType::bf16 ? "bf16" : "fp32",
                       .vocab = kTinyVocab,
                       .seq_len = kTinyContext,
                       .batch_size = kTinyRows,
                       .total_batch_size = kTinyRows * kTinyContext};
  return BuiltRecipe(Path()).record(settings);
}

TinyTraining::TinyTraining(const Program& program) {
  for (const StateInfo& state : program.state) {
    if (state.name.starts_with(kGradientPrefix)) gradient_names_.push_back(state.name);
  }
  Interpreter interpreter(program);
  expected_ = train_with(
      gradient_names_,
      [&](const std::string& function, const NamedValues& inputs) { return interpreter.run(function, inputs); },
      [&](const std::string& name) { return interpreter.state(name); });
}

TinyTraining::Errors TinyTraining::errors_of(Session& session) const {
  const NamedValues actual = train_with(
      gradient_names_,
      [&](const std::string& function, const NamedValues& inputs) { return run_function(session, function, inputs); },
      [&](const std::string& name) { return read_values(session, session.plan().state.at(name)); });
  Errors errors;
  for (const auto& [name, values] : actual)
    (name == kGradients ? errors.gradients : errors.losses[name]) = relative_error(values, expected_.at(name));
  return errors;
}

}  // namespace scoria
