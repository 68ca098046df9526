#include "tasks/synthetic/recording.h"

#include <scoria/workload.h>

#include "engine/graph/build.h"

namespace scoria::synthetic {
namespace {

using bench::Callback, bench::Workload;

constexpr std::array kClockInputs{"seed", "step", "micro_batch", "progress"};

class WorkloadRecording;
thread_local WorkloadRecording* current = nullptr;

class WorkloadRecording {
 public:
  WorkloadRecording(ModelRecorder& recorder, const WorkloadSizes& sizes) : recorder_(recorder), sizes_(sizes) {
    current = this;
  }
  ~WorkloadRecording() { current = nullptr; }
  WorkloadRecording(const WorkloadRecording&) = delete;
  WorkloadRecording& operator=(const WorkloadRecording&) = delete;

  RecordedWorkload run(const Workload& workload) {
    workload.describe(Scope());
    if (result_.stages.empty()) refuse("{}: the workload calls neither train nor stage", recorder_.file());
    if (!(result_.items > 0))
      refuse("{}: the workload must call count_items, with a positive number", recorder_.file());
    recorder_.check_settings();
    recorder_.program().functions[result_.stages.size() - 1].name = result_.stages.back().function = "micro_step";
    return std::move(result_);
  }

  int64_t batch_size(int64_t tiny, int64_t full_size) {
    result_.batch = sizes_.batch > 0 ? sizes_.batch : small_run() ? tiny : full_size;
    if (result_.batch < 1) refuse("{}: batch_size must be at least 1", recorder_.file());
    return result_.batch * sizes_.ranks;
  }

  void count_items(double items, const char* units) {
    result_.items = items;
    result_.units = units;
  }

  void stage(const std::string& name, int64_t repeats, const std::function<void()>& body) {
    if (has_trained_ || is_in_part_)
      refuse("{}: the part '{}' comes {}", recorder_.file(), name, is_in_part_ ? "inside another" : "after train");
    if (repeats < 1) refuse("{}: the part '{}' must run at least once", recorder_.file(), name);
    result_.stages.push_back({fmt::format("{} {}", result_.stages.size(), name), repeats});
    is_in_part_ = true;
    recorder_.record_clocked(result_.stages.back().function, body, /*training=*/!sizes_.evaluates);
    is_in_part_ = false;
  }

  void train(Callback<Tensor> loss, Callback<void, Params> update, int accumulation) {
    stage("train", sizes_.evaluates ? 1 : accumulation, [&] {
      Tensor value = loss();
      const At at(trainer_site());
      if (value.numel() != 1) reject("the loss is {}, but must be one number", to_string(dims_of(value)));
      if (sizes_.evaluates) return;
      recorder_.output("loss", value = value.to(DType::f32).reshape({}));
      result_.trained_parameters = recorder_.add_gradients(value, accumulation, /*of_all=*/false);
    });
    has_trained_ = true;
    if (!sizes_.evaluates) recorder_.record_update(update);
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
    if (sizes_.evaluates) recorder_.output(std::string(kExposedPrefix) + name, value.to(DType::f32));
  }

 private:
  ModelRecorder& recorder_;
  const WorkloadSizes& sizes_;
  RecordedWorkload result_;
  bool has_trained_ = false, is_in_part_ = false;
};

WorkloadRecording& recording() {
  if (current == nullptr) reject("the functions of <scoria/workload.h> belong in a workload of scoria bench");
  return *current;
}

}  // namespace

std::string record_here(ModelRecorder& recorder, const void* definition, std::string_view sizes) {
  recorder.check_settings();
  const auto chosen = from_bytes<WorkloadSizes>(sizes);
  return to_bytes(WorkloadRecording(recorder, chosen).run(*static_cast<const Workload*>(definition)));
}

}  // namespace scoria::synthetic

namespace scoria::bench {

using synthetic::recording, synthetic::SyntheticInput;

int64_t batch_size(int64_t tiny, int64_t full_size) { return recording().batch_size(tiny, full_size); }
void count_items(double items, const char* units) { recording().count_items(items, units); }

void stage(const char* name, int64_t repeats, Callback<void, Tensor> body) {
  recording().stage(name, repeats, [&] { body(Recorder::current().micro_batch()); });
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

void count_share(Tensor share, Site site) { report(synthetic::kCountedShare, share, site); }

Tensor step_number() { return Recorder::current().input("step", {}, DType::i32); }

void expose(const char* name, Tensor value, Site site) {
  const At at(site);
  recording().expose(name, value);
}

}  // namespace scoria::bench
