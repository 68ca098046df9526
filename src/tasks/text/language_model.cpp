#include "tasks/text/language_model.h"

#include <scoria/recipe.h>
#include <cmath>

#include "engine/compiler/loops.h"
#include "engine/graph/build.h"
#include "engine/graph/convolution.h"
#include "engine/graph/loop_body.h"
#include "engine/graph/verify.h"
#include "tasks/text/incremental.h"

namespace scoria::text {
namespace {

// Each is planned and compiled by itself.
constexpr size_t kMostPhases = 16;

enum class Purpose : uint8_t { training, scoring, sampling, logits };

struct RecordedSizes {
  Purpose purpose;
  int vocab;
  BatchShape trained, scored;
  int64_t accumulation;
  BatchUnits units;
  SamplingSizes sampling;
};

class LanguageModel {
 public:
  LanguageModel(ModelRecorder& recorder, const Recipe& recipe, const RecordedSizes& sizes)
      : recorder_(recorder), recipe_(recipe), sizes_(sizes) {}

  void record() {
    const std::vector<Recipe::Phase> phases = checked_phases();
    recorder_.set_phase(static_cast<int>(phases.size() - 1));
    if (sizes_.purpose == Purpose::sampling) return record_sampling();
    if (sizes_.purpose == Purpose::logits)
      return record_for_evaluation("evaluate",
                                   [&] { recorder_.output("logits", logits_of(ids("input_ids", sizes_.scored))); });
    if (sizes_.purpose == Purpose::training) record_training(phases);
    recorder_.set_context_length(sizes_.scored.length);
    record_for_evaluation("evaluate", [&] { evaluate(); });
    if (sizes_.purpose == Purpose::scoring && recipe_.eval_weight != nullptr)
      recorder_.record("export", [&] { export_weights(); });
  }

 private:
  std::vector<Recipe::Phase> checked_phases() const {
    if (recipe_.phases == nullptr) return {{}};
    std::vector<Recipe::Phase> phases = recipe_.phases();
    if (phases.empty() || phases.size() > kMostPhases) refuse(".phases must give from 1 to {} phases", kMostPhases);
    double start = 0;
    for (const Recipe::Phase& phase : phases) {
      if (std::isnan(phase.until) || phase.until < std::exchange(start, phase.until) || phase.until > 1)
        refuse(".phases: each `until` must lie between the one before and 1, but one is {}", phase.until);
      if (phase.seq_len < 0 || phase.total_batch_size < 0 || phase.total_batch_size > int64_t{1} << 40)
        refuse(".phases: a phase cannot have seq_len {} and total_batch_size {}", phase.seq_len,
               phase.total_batch_size);
    }
    return phases;
  }

  // A micro-batch has no more tokens than the run's, and so fits where that does. Gives their number in a step too.
  std::pair<BatchShape, int64_t> sizes_of(const Recipe::Phase& phase) const {
    const auto [rows, length] = sizes_.trained;
    if (phase.seq_len == 0 && phase.total_batch_size == 0) return {sizes_.trained, sizes_.accumulation};
    const BatchUnits& units = sizes_.units;
    BatchShape shape{0, phase.seq_len > 0 ? std::min(round_up(phase.seq_len, units.positions), length) : length};
    const int64_t tokens = phase.total_batch_size > 0 ? phase.total_batch_size : rows * length * sizes_.accumulation;
    const int64_t unit = units.rows * units.micro_batches * shape.length,
                  count = std::max<int64_t>((tokens + unit / 2) / unit, 1);
    int64_t in_one = std::min(count, rows * length / (units.rows * shape.length));
    while (count % in_one != 0) --in_one;
    shape.rows = in_one * units.rows;
    return {shape, count / in_one * units.micro_batches};
  }

  void record_training(const std::vector<Recipe::Phase>& phases) {
    Program& program = recorder_.program();
    for (const Recipe::Phase& phase : phases) {
      if (recipe_.phases != nullptr) program.phases.push_back({phase.until, sizes_of(phase).second});
    }
    for (size_t i = 0; i < phases.size(); ++i) {
      recorder_.set_phase(static_cast<int>(i));
      const std::pair<BatchShape, int64_t> sizes = sizes_of(phases[i]);
      recorder_.record_clocked(program.in_phase("micro_step", i), [&] { micro_step(sizes.first, sizes.second); });
      if (recipe_.step == nullptr)
        recorder_.record_update([&](Params params) { recipe_.update(params, clock()); }, program.in_phase("update", i));
    }
  }

  void record_sampling() {
    if (recipe_.decode != nullptr) return record_for_evaluation("decode", [&] { decode(); });
    NodeId logits = kNoNode;
    record_for_evaluation("next_token", [&] { logits = next_token().node(); });
    std::vector<Function>& functions = recorder_.program().functions;
    const IncrementalModel model(functions.back(), logits);
    if (!model.is_possible()) return;
    functions.pop_back();
    const auto& [rows, prompts, spans] = sizes_.sampling;
    const IncrementalModel::CacheSize cache{rows, context_length()};
    // Nodes keep the lines that they were first recorded at.
    const auto add = [&](const char* kind, int64_t size, auto body) {
      record_for_evaluation(fmt::format("{}.{}", kind, size), [&] {
        const At at(trainer_site());
        (model.*body)(recorder_, cache, size);
      });
    };
    for (const int64_t length : prompts) add("prefill", length, &IncrementalModel::prefill);
    for (const int64_t span : spans) add("decode", span, &IncrementalModel::decode);
  }

  void record_for_evaluation(const std::string& name, const std::function<void()>& body) {
    recorder_.record(
        name,
        [&] {
          recorder_.substitute_parameters(recipe_.eval_weight);
          counter("seed");
          body();
        },
        /*training=*/false);
  }

  Tensor counter(const char* name) { return recorder_.input(name, {}, DType::i32); }
  Tensor ids(const char* name, BatchShape shape) {
    return recorder_.input(name, {shape.rows, shape.length}, DType::i32, {AxisRole::batch, AxisRole::position});
  }
  Clock clock() { return {counter("step"), recorder_.input("progress", {}, DType::f32)}; }

  Tensor checked(Tensor logits, const Dims& tokens, const char* function) const {
    const Dims expected{tokens[0], tokens[1], sizes_.vocab};
    if (dims_of(logits) != expected) {
      reject("{} must give logits of shape {}, not {}", function, to_string(expected), to_string(dims_of(logits)));
    }
    return logits.to(DType::f32, trainer_site());
  }

  Tensor logits_of(Tensor tokens) const {
    const Tensor logits = checked(recipe_.forward(Scope(), tokens, sizes_.vocab), dims_of(tokens), "forward");
    const At at(trainer_site());
    return mark(logits, {Marker::transient, /*is_logits=*/true});
  }

  // Without the frozen ones.
  std::vector<Param> parameters() const {
    std::vector<Param> params;
    for (int i = 0; i < std::ssize(recorder_.program().state); ++i) {
      const StateInfo& state = recorder_.program().state[i];
      if (state.kind == StateKind::parameter && !recorder_.options().adapters.freezes(state.name))
        params.emplace_back(i, Tensor());
    }
    return params;
  }

  void micro_step(BatchShape shape, int64_t accumulation) {
    const Tensor tokens = ids("tokens", shape), targets = ids("targets", shape);
    if (const Tensor estimate = estimated_loss(tokens, targets); estimate.defined())
      return train_on(estimate, estimate, accumulation);
    const Tensor logits =
        recipe_.step == nullptr
            ? logits_of(tokens)
            : checked(recipe_.step(Scope(), tokens, targets, sizes_.vocab, clock()), dims_of(tokens), "step");
    const Tensor loss = mean_loss(logits, targets);
    const Tensor own = recipe_.loss != nullptr && recipe_.step == nullptr ? recipe_.loss(logits, targets) : Tensor();
    train_on(own.defined() ? own : loss, loss, accumulation);
  }

  // Micro-batches of samples differ in how many targets they have, and each target weighs the same in the step.
  Tensor mean_loss(Tensor logits, Tensor targets) const {
    const At at(trainer_site());
    if (!recorder_.options().packs_samples) return cross_entropy(logits, targets);
    return cross_entropy(logits, targets, Reduction::sum) / recorder_.input("counted", {}, DType::f32);
  }

  Tensor estimated_loss(Tensor tokens, Tensor targets) const {
    if (recipe_.estimate == nullptr || recorder_.options().packs_samples) return {};
    const Tensor loss = recipe_.estimate(Scope(), tokens, targets, sizes_.vocab);
    if (!loss.defined()) return loss;
    if (loss.dim() != 0 || !is_float(loss.dtype()))
      reject(".estimate must give a float scalar, not {} {}", name_of(loss.dtype()), to_string(dims_of(loss)));
    return loss.to(DType::f32, trainer_site());
  }

  void require_parameters() const {
    const Adapters& adapters = recorder_.options().adapters;
    const std::vector<Param> trained = parameters();
    if (trained.empty() && adapters.rank == 0) refuse("the recipe declares no parameter");
    for (const std::string& layer : adapters.layers) {
      const auto is_of_it = [&](Param p) { return Adapters::is_named(p.name(), layer + std::string(kAdapterIn)); };
      if (std::ranges::none_of(trained, is_of_it))
        refuse("lora.target_modules: the model has no linear layer whose name ends in '{}'", layer);
    }
    if (trained.empty()) refuse("LoRA finds no linear layer in the model's blocks; name some with lora.target_modules");
  }

  void train_on(Tensor objective, Tensor reported, int64_t accumulation) {
    recorder_.output("loss", reported);
    require_parameters();
    if (recipe_.step == nullptr) recorder_.add_gradients(objective, accumulation, /*of_all=*/true);
  }

  void evaluate() {
    const Tensor logits = logits_of(ids("tokens", sizes_.scored));
    recorder_.output("losses", cross_entropy(logits, ids("targets", sizes_.scored), Reduction::none, trainer_site()));
  }

  // The row is picked by a masked sum, which can be taken a block of logits at a time.
  Tensor next_token() {
    const Tensor logits = logits_of(ids("tokens", {1, context_length()}));
    const At at(trainer_site());
    recorder_.output("logits",
                     where((arange(context_length()) == counter("position")).unsqueeze(-1), logits, 0).sum({0, 1}));
    return logits;
  }

  void decode() {
    const Tensor logits =
        recipe_.decode(Scope(), recorder_.input("token", {1, 1}, DType::i32), counter("position"), sizes_.vocab);
    recorder_.output("logits", checked(logits, {1, 1}, "decode").flatten());
  }

  void export_weights() {
    std::vector<std::pair<Param, Tensor>> weights;
    for (const Param p : parameters()) weights.emplace_back(p, recipe_.eval_weight(p));
    for (const auto& [p, weight] : weights) p.assign(weight);
  }

  ModelRecorder& recorder_;
  const Recipe& recipe_;
  RecordedSizes sizes_;
};

double training_flops(const Function& forward) {
  double flops = 0;
  for (const Node& node : forward.nodes) {
    if (node.origin.phase != Phase::forward) continue;
    if (const auto* loop = std::get_if<ops::Loop>(&node.op))
      flops += static_cast<double>(loop->count) * training_flops(body_of(*loop));
    if (node.is<ops::Convolution>()) flops += 3 * convolution_of(forward, node).flops();
    if (node.is<ops::ExpertMatmul>())
      flops += 6 * static_cast<double>(node.elements() * forward.nodes[node.inputs[0]].shape.back());
    if (!node.is<ops::Matmul>() && !node.is<ops::Attention>()) continue;
    const Dims& second = forward.nodes[node.inputs[1]].shape;
    const bool is_matmul = node.is<ops::Matmul>();
    // Attention has a product as large as its result, and one as large as its queries.
    const int64_t elements = node.elements() + (is_matmul ? 0 : forward.nodes[node.inputs[0]].elements());
    const int64_t depth = is_matmul ? product(second, node.as<ops::Matmul>().batch_axes,
                                              node.as<ops::Matmul>().batch_axes + node.as<ops::Matmul>().inner_axes)
                          : node.attention().window >= 0 ? node.attention().window
                                                         : second[1];
    flops += 6 * static_cast<double>(elements) * static_cast<double>(depth);
  }
  return flops;
}

}  // namespace

std::string record_here(ModelRecorder& recorder, const void* definition, std::string_view sizes) {
  const auto& recipe = *static_cast<const Recipe*>(definition);
  recorder.check_settings();
  if (recipe.forward == nullptr || (recipe.update == nullptr) == (recipe.step == nullptr))
    refuse("SCORIA_RECIPE needs a forward function, and either an update or a .step");
  if (recipe.step != nullptr && recipe.estimate != nullptr)
    refuse("a recipe with a .step takes its own gradients, so it can have no .estimate");
  if (recipe.step != nullptr && recorder.options().precision == DType::f16)
    refuse("--precision fp16 needs its loss scaled, and a recipe with a .step takes its own gradients; use bf16");
  LanguageModel(recorder, recipe, from_bytes<RecordedSizes>(sizes)).record();
  recorder.check_settings();
  return to_bytes(std::monostate());
}

Program record(const BuiltRecipe& recipe, const RunSettings& settings, Use use, bool keeps_gradients,
               std::optional<BatchShape> scored, BatchUnits units) {
  const BatchShape trained{settings.batch_size, settings.seq_len};
  std::monostate nothing;
  Program program = recipe.record(
      settings.model(keeps_gradients),
      RecordedSizes{use == Use::training ? Purpose::training : Purpose::scoring, static_cast<int>(settings.vocab),
                    trained, scored.value_or(trained), settings.accumulation(), units},
      nothing);
  if (use == Use::training) require_functions(program, {"micro_step"});
  // Not in evaluation: a scale that positions share would let a token's score depend on later tokens.
  for (const Function& function : program.functions) {
    if (settings.precision == "int16" &&
        (function.name.starts_with("micro_step") || function.name.starts_with("update")))
      program.int16_functions.push_back(function.name);
  }
  require_functions(program, {"init", "init_state", "evaluate"});
  return program;
}

Program record_logits(const BuiltRecipe& recipe, const RunSettings& settings, BatchShape shape) {
  std::monostate nothing;
  Program program = recipe.record(
      settings.model(),
      RecordedSizes{.purpose = Purpose::logits, .vocab = static_cast<int>(settings.vocab), .scored = shape}, nothing);
  require_functions(program, {"evaluate"});
  return program;
}

SamplingSizes sampling_sizes(int64_t context) {
  SamplingSizes sizes{.prompts = {context}};
  for (int64_t span = kLeastSpan; span < context; span *= 2) sizes.spans.push_back(span);
  sizes.spans.push_back(context);
  return sizes;
}

Program record_sampling(const BuiltRecipe& recipe, const RunSettings& settings, const SamplingSizes& sizes) {
  std::monostate nothing;
  Program program = recipe.record(
      settings.model(),
      RecordedSizes{.purpose = Purpose::sampling, .vocab = static_cast<int>(settings.vocab), .sampling = sizes},
      nothing);
  if (sampling_functions(program).empty()) fail_as_damaged("it has no function to sample with");
  return program;
}

std::vector<std::string> sampling_functions(const Program& program) {
  std::vector<std::string> names;
  for (const Function& function : program.functions) {
    if (!function.name.starts_with("init")) names.push_back(function.name);
  }
  return names;
}

const std::vector<std::string>& training_functions() {
  static const std::vector<std::string> names{"init", "init_state", "micro_step", "update", "evaluate"};
  return names;
}

int depth_of(const Program& program) {
  for (const HyperInfo& hyper : program.hypers) {
    if (hyper.name == "depth" && hyper.type == "int") return std::stoi(hyper.value);
  }
  return count_blocks(program);
}

double flops_per_token(const Program& program) {
  const Function& forward = *program.find("evaluate");
  return training_flops(merge_loops(forward)) /
         static_cast<double>(forward.nodes[forward.outputs.at("losses")].elements());
}

std::vector<StepSize> step_sizes(const Program& program, const RunSettings& settings) {
  if (program.phases.empty())
    return {{{settings.batch_size, settings.seq_len}, settings.total_batch_size, flops_per_token(program)}};
  std::vector<StepSize> sizes;
  for (size_t i = 0; i < program.phases.size(); ++i) {
    const Function& function = *program.find(program.in_phase("micro_step", i));
    const auto tokens = std::ranges::find(function.inputs, "tokens", &InputInfo::name);
    if (tokens == function.inputs.end() || tokens->shape.size() != 2) fail_as_damaged("a phase takes no tokens");
    const int64_t count = product(tokens->shape);
    sizes.push_back({{tokens->shape[0], tokens->shape[1]},
                     count * program.phases[i].micro_batches,
                     training_flops(merge_loops(function)) / static_cast<double>(count)});
  }
  return sizes;
}

}  // namespace scoria::text
