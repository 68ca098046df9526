#include "train/language_model.h"

#include <algorithm>

#include "engine/graph/build.h"
#include "engine/graph/convolution.h"

namespace scoria {
namespace {

// The trainer's own operations have no line in the recipe.
Site trainer_site() { return {"(trainer)", 0}; }

Tensor as_logits(Tensor x) {
  const At at(trainer_site());
  return mark(x, {Marker::transient, true});
}

class LanguageModel {
 public:
  LanguageModel(Recorder& recorder, const Recipe& recipe, const LanguageModelShape& shape)
      : recorder_(recorder), recipe_(recipe), shape_(shape), context_(recorder.options().context_length) {}

  void record() {
    recorder_.program().training_function = "micro_step";
    recorder_.record("micro_step", [&] { micro_step(); });
    if (recipe_.step == nullptr) recorder_.record("update", [&] { update(); });
    record_for_evaluation("evaluate", [&] { evaluate(); });
    record_for_evaluation("next_token", [&] { next_token(); });
    if (recipe_.decode != nullptr) record_for_evaluation("decode", [&] { decode(); });
    if (recipe_.eval_weight != nullptr) recorder_.record("export", [&] { export_weights(); });
    recorder_.record_initializer("init", StateKind::parameter);
    recorder_.record_initializer("init_state", StateKind::saved);
  }

 private:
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
  Tensor ids(const char* name, int64_t rows) {
    return recorder_.input(name, {rows, context_}, DType::i32, {AxisRole::batch, AxisRole::position});
  }

  Clock clock() {
    counter("seed");
    return {counter("step"), recorder_.input("progress", {}, DType::f32)};
  }

  Tensor checked(Tensor logits, const Dims& tokens, const char* function) const {
    const Dims expected{tokens[0], tokens[1], shape_.vocab};
    if (dims_of(logits) != expected) {
      reject("{} must give logits of shape {}, not {}", function, to_string(expected), to_string(dims_of(logits)));
    }
    return logits.to(DType::f32, trainer_site());
  }

  Tensor logits_of(Tensor tokens) const {
    return as_logits(checked(recipe_.forward(Scope(), tokens, shape_.vocab), dims_of(tokens), "forward"));
  }

  Tensor temporary_of(const Param& p, std::string_view prefix) const {
    const StateInfo info{{std::string(prefix) + p.name(), DType::f32, to_dims(p.shape())},
                         StateKind::temporary,
                         p.index(),
                         /*is_gradient_sum=*/prefix == kGradientPrefix};
    return recorder_.read(recorder_.declare(info, zeros));
  }
  Tensor gradient_sum(const Param& p) const { return temporary_of(p, kGradientPrefix); }

  std::vector<Param> parameters() const {
    std::vector<Param> params;
    for (int i = 0; i < std::ssize(recorder_.program().state); ++i) {
      if (recorder_.program().state[i].kind == StateKind::parameter) params.emplace_back(i, Tensor());
    }
    return params;
  }

  void micro_step() {
    const Tensor tokens = ids("tokens", shape_.batch), targets = ids("targets", shape_.batch);
    const Clock now = clock();
    recorder_.micro_batch();
    const Tensor logits = recipe_.step == nullptr ? logits_of(tokens)
                                                  : checked(recipe_.step(Scope(), tokens, targets, shape_.vocab, now),
                                                            dims_of(tokens), "step");
    const Tensor loss = cross_entropy(logits, targets, Reduction::mean, trainer_site());
    recorder_.output("loss", loss);
    if (parameters().empty()) refuse("the recipe declares no parameter");
    if (recipe_.step != nullptr) return;
    const Tensor objective = recipe_.loss != nullptr ? recipe_.loss(logits, targets) : loss;
    const At at(trainer_site());
    for (const Param p : gradients(objective / static_cast<double>(shape_.accumulation)))
      assign(gradient_sum(p), gradient_sum(p) + p.grad());
  }

  void update() {
    std::vector<Param> params;
    for (const Param p : parameters()) params.emplace_back(p.index(), gradient_sum(p));
    recipe_.update(recorder_.make_params(params), clock());
    const At at(trainer_site());
    for (const Param p : params) {
      if (shape_.keeps_gradients) assign(temporary_of(p, kAppliedPrefix), p.grad());
      assign(gradient_sum(p), full({}, 0.0));
    }
  }

  void evaluate() {
    const Tensor logits = logits_of(ids("tokens", shape_.batch));
    recorder_.output("losses", cross_entropy(logits, ids("targets", shape_.batch), Reduction::none, trainer_site()));
  }

  // The row is picked by a masked sum, which can be taken a block of logits at a time.
  void next_token() {
    const Tensor logits = logits_of(ids("tokens", 1));
    const At at(trainer_site());
    recorder_.output("logits", where((arange(context_) == counter("position")).unsqueeze(-1), logits, 0).sum({0, 1}));
  }

  void decode() {
    const Tensor logits =
        recipe_.decode(Scope(), recorder_.input("token", {1, 1}, DType::i32), counter("position"), shape_.vocab);
    recorder_.output("logits", checked(logits, {1, 1}, "decode").flatten());
  }

  void export_weights() {
    std::vector<std::pair<Param, Tensor>> weights;
    for (const Param p : parameters()) weights.emplace_back(p, recipe_.eval_weight(p));
    for (const auto& [p, weight] : weights) p.assign(weight);
  }

  Recorder& recorder_;
  const Recipe& recipe_;
  LanguageModelShape shape_;
  int64_t context_;
};

}  // namespace

Program record_language_model(Recorder& recorder, const Recipe& recipe, const LanguageModelShape& shape) {
  if (recipe.api_version > kRecipeApiVersion) refuse("the recipe was built for a newer Scoria");
  if (recipe.forward == nullptr || (recipe.update == nullptr) == (recipe.step == nullptr)) {
    refuse("SCORIA_RECIPE needs a forward function, and either an update or a .step");
  }
  LanguageModel(recorder, recipe, shape).record();
  recorder.check_settings();
  return recorder.program();
}

int count_blocks(const Program& program) {
  int blocks = 0;
  for (const Node& node : program.find("evaluate")->nodes) blocks = std::max(blocks, node.origin.block + 1);
  return blocks;
}

int depth_of(const Program& program) {
  for (const HyperInfo& hyper : program.hypers) {
    if (hyper.name == "depth" && hyper.type == "int") return std::stoi(hyper.value);
  }
  return count_blocks(program);
}

int64_t count_parameters(const Program& program) {
  int64_t count = 0;
  for (const StateInfo& state : program.state) count += state.kind == StateKind::parameter ? product(state.shape) : 0;
  return count;
}

double flops_per_token(const Program& program) {
  const Function& forward = *program.find("evaluate");
  double flops = 0;
  for (const Node& node : forward.nodes) {
    if (node.is<ops::Convolution>()) flops += 3 * convolution_of(forward, node).flops();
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
  return flops / static_cast<double>(forward.nodes[forward.outputs.at("losses")].elements());
}

}  // namespace scoria
