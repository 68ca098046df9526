#include "tools/bench/workload/recording.h"

#include <scoria/workload.h>

#include <algorithm>

#include "base/module.h"
#include "engine/graph/build.h"
#include "engine/graph/verify.h"
#include "tools/bench/workload/loss_scale.h"
#include "train/language_model.h"

namespace scoria::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RecordingRequest, name, hypers, is_tiny, precision, batch, ranks, evaluates)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SyntheticInput, kind, shape, count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stage, function, repeats)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RecordedWorkload, stages, inputs, batch, items, units, trained_parameters)

namespace {

constexpr std::array kClockInputs{"seed", "step", "micro_batch", "progress"};
constexpr int64_t kTinyContext = 64, kFullContext = 2048;

Site trainer_site() { return {"(trainer)", 0}; }

class WorkloadRecording;
thread_local WorkloadRecording* current = nullptr;

class WorkloadRecording {
 public:
  WorkloadRecording(Recorder& recorder, const RecordingRequest& request) : recorder_(recorder), request_(request) {
    current = this;
  }
  ~WorkloadRecording() { current = nullptr; }
  WorkloadRecording(const WorkloadRecording&) = delete;
  WorkloadRecording& operator=(const WorkloadRecording&) = delete;

  RecordedWorkload run(const Workload& workload) {
    if (workload.api_version > kApiVersion) refuse("{}: the workload was built for a newer Scoria", request_.name);
    workload.describe(Scope());
    if (result_.stages.empty()) refuse("{}: the workload calls neither train nor stage", request_.name);
    if (!(result_.items > 0)) refuse("{}: the workload must call count_items, with a positive number", request_.name);
    recorder_.record_initializer("init", StateKind::parameter);
    recorder_.record_initializer("init_state", StateKind::saved);
    recorder_.check_settings();
    result_.program = recorder_.program();
    result_.program.functions[result_.stages.size() - 1].name = result_.stages.back().function = "micro_step";
    return std::move(result_);
  }

  int64_t batch_size(int64_t tiny, int64_t full_size) {
    result_.batch = request_.batch > 0 ? request_.batch : request_.is_tiny ? tiny : full_size;
    if (result_.batch < 1) refuse("{}: batch_size must be at least 1", request_.name);
    return result_.batch * request_.ranks;
  }

  void count_items(double items, const char* units) {
    result_.items = items;
    result_.units = units;
  }

  void stage(const std::string& name, int64_t repeats, const std::function<void()>& body) {
    if (has_trained_ || is_in_part_)
      refuse("{}: the part '{}' comes {}", request_.name, name, is_in_part_ ? "inside another" : "after train");
    if (repeats < 1) refuse("{}: the part '{}' must run at least once", request_.name, name);
    result_.stages.push_back({fmt::format("{} {}", result_.stages.size(), name), repeats});
    record(result_.stages.back().function, body);
  }

  void train(Callback<Tensor> loss, Callback<void, Params> update, int accumulation) {
    std::vector<int> trained;
    stage("train", request_.evaluates ? 1 : accumulation, [&] {
      const Tensor value = loss();
      const At at(trainer_site());
      if (value.numel() != 1) reject("the loss is {}, but must be one number", to_string(dims_of(value)));
      if (!request_.evaluates) trained = add_gradients(value.to(DType::f32).reshape({}), accumulation);
    });
    has_trained_ = true;
    if (!request_.evaluates) record("update", [&] { apply_gradients(trained, update); });
  }

  Tensor input(const std::string& name, const SyntheticInput& input, Site site) {
    const At at(site);
    if (std::ranges::count(kClockInputs, name) > 0) reject("'{}' cannot name an input", name);
    if (input.shape.empty()) reject("the input '{}' needs a first axis, for the batch", name);
    check_extents(input.shape, name.c_str());
    if (result_.inputs.try_emplace(name, input).first->second != input)
      reject("the input '{}' has another shape or kind here than at its first use", name);
    return recorder_.input(name, input.shape, input.kind == SyntheticInput::Kind::ids ? DType::i32 : DType::f32,
                           {AxisRole::batch});
  }

  void expose(const std::string& name, Tensor value) {
    if (request_.evaluates) recorder_.output(std::string(kExposedPrefix) + name, value.to(DType::f32));
  }

 private:
  bool scales_loss() const { return request_.precision == DType::f16; }

  void record(const std::string& function, const std::function<void()>& body) {
    is_in_part_ = true;
    recorder_.record(
        function,
        [&] {
          for (const std::string name : kClockInputs)
            recorder_.input(name, {}, name == "progress" ? DType::f32 : DType::i32);
          body();
        },
        /*training=*/!request_.evaluates);
    is_in_part_ = false;
  }

  Tensor gradient_sum(int parameter) {
    const StateInfo of = recorder_.program().state[parameter];
    return recorder_.read(recorder_.declare(
        {{std::string(kGradientPrefix) + of.name, DType::f32, of.shape}, StateKind::temporary, parameter, true},
        zeros));
  }

  // Gives the parameters that have one.
  std::vector<int> add_gradients(Tensor loss, int accumulation) {
    recorder_.output("loss", loss);
    const Tensor objective = (scales_loss() ? loss * loss_scale() : loss) / accumulation;
    const std::vector<NodeId>& of_nodes = recorder_.gradients_of(objective);
    std::set<int64_t> reached;
    for (size_t id = 0; id < of_nodes.size(); ++id) {
      const Node& node = recorder_.function().nodes[id];
      if (node.is<ops::State>() && of_nodes[id] != kNoNode) reached.insert(node.state());
    }
    std::vector<int> trained;
    for (const Param p : gradients(objective)) {
      if (!reached.contains(p.index())) continue;
      assign(gradient_sum(p.index()), gradient_sum(p.index()) + p.grad());
      trained.push_back(p.index());
      result_.trained_parameters += p.shape().numel();
    }
    if (trained.empty()) reject("the loss depends on no parameter");
    return trained;
  }

  void apply_gradients(const std::vector<int>& trained, Callback<void, Params> update) {
    std::vector<Param> params;
    params.reserve(trained.size());
    for (const int parameter : trained) params.emplace_back(parameter, gradient_sum(parameter));
    if (scales_loss()) {
      update_unless_overflowed(params, update);
    } else {
      update(recorder_.make_params(params));
    }
    const At at(trainer_site());
    for (const int parameter : trained) assign(gradient_sum(parameter), full({}, 0.0));
  }

  Recorder& recorder_;
  const RecordingRequest& request_;
  RecordedWorkload result_;
  bool has_trained_ = false, is_in_part_ = false;
};

WorkloadRecording& recording() {
  if (current == nullptr) reject("the functions of <scoria/workload.h> belong in a workload of scoria bench");
  return *current;
}

}  // namespace

int64_t batch_size(int64_t tiny, int64_t full_size) { return recording().batch_size(tiny, full_size); }
void count_items(double items, const char* units) { recording().count_items(items, units); }

void stage(const char* name, int64_t repeats, Callback<void, Tensor> body) {
  recording().stage(name, repeats, [&] { body(Recorder::current().input("micro_batch", {}, DType::i32)); });
}

void train(Callback<Tensor> loss, Callback<void, Params> update, int accumulation) {
  recording().train(loss, update, accumulation);
}

Tensor random_normal(const char* name, const Shape& shape, Site site) {
  return recording().input(name, {SyntheticInput::Kind::normal, to_dims(shape)}, site);
}

Tensor random_uniform(const char* name, const Shape& shape, Site site) {
  return recording().input(name, {SyntheticInput::Kind::uniform, to_dims(shape)}, site);
}

Tensor random_ids(const char* name, const Shape& shape, int64_t count, Site site) {
  require(count >= 1 && count <= INT32_MAX, "random_ids: the count must be from 1 to 2^31 - 1", site);
  return recording().input(name, {SyntheticInput::Kind::ids, to_dims(shape), count}, site);
}

Tensor step_number() { return Recorder::current().input("step", {}, DType::i32); }

void expose(const char* name, Tensor value, Site site) {
  const At at(site);
  recording().expose(name, value);
}

RecordedWorkload record_workload(const BuiltRecipe& recipe, const RecordingRequest& request) {
  const std::string answer = recipe.ask({"bench", "record"}, request);
  const size_t end = answer.find('\n');
  RecordedWorkload workload = parse_json(answer.substr(0, end));
  workload.program = deserialize_program(std::string_view(answer).substr(end + 1));
  require_functions(workload.program, {"micro_step"});
  return workload;
}

void record_workload_here(const Path& module, const Path& folder) {
  answer_parent(folder, [&](const RecordingRequest& request) {
    // A workload may include a language model's recipe, which takes its context from here.
    const int64_t context = request.is_tiny ? kTinyContext : kFullContext;
    Recorder recorder({request.precision, context, request.is_tiny, request.hypers});
    const auto entry = reinterpret_cast<const Workload* (*)()>(Module(module).find("scoria_workload"));
    if (entry == nullptr) refuse("{}: the workload lacks its last line, SCORIA_WORKLOAD(function);", request.name);
    recorder.check_settings();
    const RecordedWorkload workload = WorkloadRecording(recorder, request).run(*entry());
    return to_text(workload) + "\n" + serialize(workload.program);
  });
}

}  // namespace scoria::bench
