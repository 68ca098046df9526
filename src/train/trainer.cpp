#include "train/trainer.h"

#include "base/console.h"
#include "base/formats.h"
#include "base/interrupts.h"
#include "base/outputs.h"
#include "base/text.h"
#include "train/agreement.h"
#include "train/page.h"
#include "train/recording.h"

namespace scoria::inline train {
namespace {

constexpr std::string_view kGradientsRole = "gradients", kPageRole = "training report";
// Of this process, for the page. Those before it touch the memory and fill the caches.
constexpr int64_t kTimedStep = 3;

// The seconds of training that may be repeated to explain a failure. A run that never saves may have a deadline.
double longest_replay(const Saving& saving) {
  constexpr double kWithCheckpoints = 600, kWithout = 30;
  return saving.every_steps > 0 || std::isfinite(saving.every_seconds) ? kWithCheckpoints : kWithout;
}

// Before the plan takes its memory.
RunSpec checked(RunSpec spec) {
  World::current().set_timeout(spec.timeouts.between_steps);
  const Path& gradients = spec.sinks.gradients;
  if (spec.sinks.gradients_in_one_file) require_replaceable(gradients, kGradientsRole);
  if (std::error_code error;
      !spec.sinks.gradients_in_one_file && !gradients.empty() && on_any_rank(std::filesystem::exists(gradients, error)))
    refuse("--save-gradients {}: it exists; name a new folder", gradients.string());
  return spec;
}

}  // namespace

Trainer::Trainer(RunSpec spec, PlannedRun planned, Device& device, View view)
    : spec_(checked(std::move(spec))),
      device_(device),
      program_(std::move(planned.program)),
      of_rank_(std::move(planned.of_rank)),
      shards_(std::move(planned.shards)),
      layout_(std::move(planned.layout)),
      session_(std::in_place, with_kernels_compiled(std::move(planned.plan), device), device),
      planned_bytes_(device_bytes(session_->plan())),
      events_(std::move(view)) {}

double Trainer::fraction_done() const {
  const Budget& budget = spec_.budget;
  if (budget.steps > 0) return static_cast<double>(steps_) / static_cast<double>(budget.steps);
  return budget.seconds > 0 ? seconds_ / budget.seconds : 0;
}

void Trainer::open_outputs(const std::function<bool(const std::string&)>& is_ours) {
  if (!spec_.saving.folder.empty()) writer_.emplace(spec_.saving, is_ours);
  if (writer_ && !is_replicated()) writer_->require_shared_folder();
  events_.open(spec_.sinks);
}

void Trainer::initialize(const StoredTensors* weights) {
  run_seeded("init");
  const std::vector<std::string> names = weights != nullptr ? weights->names() : std::vector<std::string>();
  const auto is_given = [&](const StateInfo& state) {
    return is_parameter(state) && (!is_adapter(state.name) || std::ranges::binary_search(names, state.name));
  };
  if (weights != nullptr) load(*weights, is_given);
  run_seeded("init_state");
}

void Trainer::continue_from(int64_t steps, double seconds) {
  steps_ = saved_step_ = steps;
  seconds_ = seconds;
}

void Trainer::begin(Json fields) {
  catch_interrupts();
  if (float8_on(layout_, device_.target()) == "emulated")
    note("float8 is emulated here: values are rounded to 8 bits and multiplied in wider ones, so it gains no speed");
  fields["step"] = steps_;
  events_.emit("start", described(fields));
}

Trainer::Ending Trainer::run_steps(Task& task) {
  was_interrupted_ = on_any_rank(interrupt_received() != 0);
  const auto leave = [&](Ending ending) {
    timings_ = nullptr;
    World::current().set_timeout(spec_.timeouts.between_steps);
    return ending;
  };
  while (fraction_done() < 1) {
    if (was_interrupted_) return leave(Ending::stopped);
    progress_ = fraction_done();
    if (unsaved_seconds_ <= longest_replay(spec_.saving)) progresses_[steps_] = progress_;
    progresses_.erase(progresses_.begin(), progresses_.lower_bound(saved_step_));
    if (!task.begin_step()) break;
    const std::optional<Step> step =
        steps_ < spec_.budget.stop_after.value_or(INT64_MAX) ? run_step(task) : std::nullopt;
    if (!step) return leave(Ending::stopped);
    World::current().set_timeout(spec_.timeouts.between_steps);
    if (!spec_.sinks.gradients.empty() && !std::exchange(has_saved_gradients_, true)) save_gradients();
    reported_ = step->reported;
    Json event{{"step", steps_},
               {"progress", fraction_done()},
               {"loss", step->loss},
               {"seconds", step->seconds},
               {"reported", step->reported}};
    if (steps_ >= spec_.budget.untimed_steps) seconds_ += step->seconds;
    if (fault_ = task.count(*step, event); !fault_.empty()) return leave(Ending::diverged);
    ++steps_;
    unsaved_seconds_ += step->seconds;
    if (!event.is_null()) events_.emit("step", event);
    end_step(task);
    if (!fault_.empty()) return leave(Ending::diverged);
    World::current().set_timeout(spec_.timeouts.in_step);
  }
  return leave(Ending::done);
}

void Trainer::end_step(Task& task) {
  task.end_step();
  if (std::exchange(timings_, nullptr) != nullptr) {
    trace_.end_step();
    const Path folder = spec_.sinks.traces / fmt::format("iteration_{}", steps_);
    const std::string failure = spec_.sinks.traces.empty() || spec_.sinks.trace_every == 0 ? "" : failure_of([&] {
      make_directories(folder);
      trace_.write(folder / fmt::format("rank{}_trace.json", World::current().rank()));
    });
    if (!failure.empty()) warn("{}", failure);
  }
  commit(/*waits=*/false);
  const Saving& saving = spec_.saving;
  const bool is_due = (saving.every_steps > 0 && steps_ % saving.every_steps == 0) ||
                      (steps_ == 1 && saving.after_first_step) || unsaved_seconds_ >= saving.every_seconds;
  if (!writer_ || !is_due || fraction_done() >= 1) return;
  save(task.snapshot(/*is_last=*/false), /*may_overlap=*/true);
  World::current().barrier();
}

void Trainer::run_seeded(const std::string& function) {
  session_->set_scalar(function, "seed", static_cast<int32_t>(spec_.seed));
  run(function);
}

void Trainer::run_clocked(const std::string& function, double weight) {
  session_->set_scalar(function, "step", static_cast<int32_t>(steps_));
  session_->set_scalar(function, "progress", static_cast<float>(progress_));
  run_seeded(function);
  for (const auto& [name, slot] : session_->plan().functions.at(function).outputs) {
    if (slot.shape.empty())
      session_->read_later(slot, &readings_.emplace_back(Reading{name, weight}).value, sizeof(float));
  }
}

std::string Trainer::in_phase(const std::string& function) const {
  const std::string name = program_.in_phase(function, phase_) + (function == "micro_step" ? form_ : "");
  return checked_.contains(name) ? checked_.at(name).function().name : name;
}

void Trainer::run_in_step(const std::string& function, double weight) {
  run_clocked(in_phase(function), weight);
  const auto checked = checked_.find(program_.in_phase(function, phase_));
  if (checked == checked_.end() || !finding_.empty()) return;
  const Slot& slot = session_->plan().functions.at(in_phase(function)).outputs.at(CheckedFunction::kOutput);
  std::vector<float> ranges(product(slot.shape));
  session_->read(slot, ranges.data(), slot.bytes());
  // Ranks may have run different parts, so the finding of the first that has one counts.
  for (const std::string& found : World::current().all_gather(checked->second.explain(ranges))) {
    if (finding_.empty()) finding_ = found;
  }
}

// A gradient that is not finite shows in the loss only a step later, so two are checked.
std::string Trainer::replay_with_checks(Task& task) {
  const int64_t failed = steps_;
  std::map<std::string, CheckedFunction> checks;
  Program& planned = of_rank_ ? *of_rank_ : program_;
  std::vector<std::string> functions;
  for (const auto& [name, function] : session_->plan().functions) {
    functions.push_back(name);
    if (!name.starts_with("micro_step") && !name.starts_with("update")) continue;
    planned.functions.push_back(checks.try_emplace(name, planned, name).first->second.function());
    functions.push_back(planned.functions.back().name);
  }
  Plan plan = compile(planned, device_.target(), functions);
  plan.keeps_state_on_host = session_->plan().keeps_state_on_host;
  session_.emplace(with_kernels_compiled(std::move(plan), device_), device_);
  task.rewind(saved_path_, saved_step_);
  for (steps_ = saved_step_; steps_ <= failed && finding_.empty() && progresses_.contains(steps_); ++steps_) {
    if (steps_ + 1 >= failed) checked_.merge(checks);
    progress_ = progresses_.at(steps_);
    if (!task.begin_step() || !run_step(task) || was_interrupted_) break;
  }
  return finding_.empty() || steps_ > failed || !progresses_.contains(failed)
             ? finding_
             : "It began in the step before:\n" + finding_;
}

std::string Trainer::find_non_finite(Task& task) {
  commit();
  if (unsaved_seconds_ > longest_replay(spec_.saving))
    return "The last checkpoint is too old to repeat the steps since. With more frequent ones, the cause is named.";
  if (is_first_rank()) note("repeating the step with every value checked");
  const int64_t failed = steps_;
  std::string found;
  const std::string obstacle = failure_of([&] { found = replay_with_checks(task); });
  steps_ = failed;
  return obstacle.empty() ? found : "The step could not be repeated with checks: " + obstacle;
}

void Trainer::save_inspected(const Path& file) {
  std::vector<TensorSource> tensors;
  for (const char* function : {"micro_step", "update"}) {
    const auto planned = session_->plan().functions.find(in_phase(function));
    if (reported_.is_null() || planned == session_->plan().functions.end()) continue;
    for (const auto& [name, slot] : planned->second.outputs) {
      if (name.starts_with(kInspectPrefix))
        tensors.emplace_back(source_of(*session_, slot)).name = name.substr(kInspectPrefix.size());
    }
  }
  if (is_first_rank() && !tensors.empty()) events_.try_to_write([&] { write_safetensors(file, tensors, {}); });
}

std::optional<Step> Trainer::run_step(Task& task) {
  const Stopwatch watch;
  readings_.clear();
  const int64_t every = spec_.sinks.trace_every;
  const bool is_timed = every > 0 ? (steps_ + 1) % every == 0 : ++own_steps_ == kTimedStep && !spec_.sinks.page.empty();
  timings_ = is_timed ? trace_.begin_step() : nullptr;
  const std::vector<PhaseInfo>& phases = program_.phases;
  for (phase_ = 0; phase_ + 1 < phases.size() && progress_ >= phases[phase_].until;) ++phase_;
  const int64_t micro_steps =
      phases.empty() ? spec_.micro_steps : phases[phase_].micro_batches / layout_.pipeline.micro_batches;
  for (int32_t micro_step = 0; micro_step < micro_steps; ++micro_step) {
    if (!task.feed(micro_step)) {
      session_->wait();
      return std::nullopt;
    }
    session_->set_scalar(in_phase("micro_step"), "micro_batch", micro_step);
    run_in_step("micro_step", 1 / static_cast<double>(micro_steps));
  }
  task.before_update();
  if (program_.find("update") != nullptr) run_in_step("update", 1);
  // The step's only wait. Weights that a diverged step has spoilt are never saved.
  session_->wait();
  Step step;
  for (const auto& [name, weight, value] : readings_) {
    if (name.starts_with(kReportPrefix)) {
      const std::string key = name.substr(kReportPrefix.size());
      step.reported[key] = step.reported.value(key, 0.0) + weight * value;
    } else {
      step.loss += weight * value;
      step.last_loss = value;
    }
  }
  struct Told {
    double seconds;
    int64_t signal;
  };
  const std::vector<Told> told = World::current().all_gather(Told{watch.seconds(), interrupt_received()});
  step.seconds = told[0].seconds;
  was_interrupted_ = std::ranges::any_of(told, [](const Told& of_rank) { return of_rank.signal != 0; });
  return step;
}

// With the first rank's inputs, so that another program can repeat the step. For one file, that rank joins the parts.
void Trainer::save_gradients() {
  const Path& place = spec_.sinks.gradients;
  std::optional<TemporaryDirectory> draft;
  if (spec_.sinks.gradients_in_one_file && is_first_rank())
    draft.emplace(std::filesystem::absolute(place).parent_path());
  const Path folder = of_first_rank(draft ? draft->path() : place);
  std::vector<TensorSource> tensors = own_tensors(program_, shards_, *session_, [](const StateInfo& state) {
    return state.kind == StateKind::temporary && state.name.starts_with(kAppliedPrefix);
  });
  Shards renamed;
  for (TensorSource& tensor : tensors) {
    const Shard& shard = shards_.at(tensor.name);
    renamed[tensor.name.erase(0, kAppliedPrefix.size())] = shard;
  }
  if (is_first_rank() || !tensors.empty()) {
    make_directories(folder / "inputs");
    write_shards(folder / own_file_name("gradients"), tensors, renamed);
  }
  World::current().barrier();
  if (!is_first_rank()) return;
  tensors.clear();
  if (!draft) {
    for (const auto& [name, slot] : session_->plan().functions.at(in_phase("micro_step")).inputs)
      tensors.push_back(source_of(*session_, slot));
    return write_safetensors(folder / "inputs" / "inputs.safetensors", tensors, {});
  }
  const StoredTensors parts(folder);
  for (const std::string& name : parts.names()) tensors.push_back(parts.source(name, DType::f32));
  write_safetensors(place, tensors, {});
  remember_output(place, kGradientsRole);
}

void Trainer::save(Snapshot snapshot, bool may_overlap) {
  commit();
  // A bad gradient spoils the weights a step before the loss shows it. They must not replace sound ones.
  const std::vector<TensorSource> weights = own_tensors(program_, shards_, *session_, is_parameter);
  const auto spoilt = std::ranges::find_if(weights, holds_nan);
  if (const std::string name =
          std::ranges::max(World::current().all_gather(spoilt == weights.end() ? "" : spoilt->name));
      !name.empty()) {
    fault_ = fmt::format("'{}' holds a NaN after {}, so that is not saved", name, count_of(steps_, "step"));
    return;
  }
  // Running statistics and a router's bias keep their type, as transformers has them.
  std::set<std::string_view> parameters;
  for (const StateInfo& state : program_.state) {
    if (is_parameter(state)) parameters.insert(state.name);
  }
  std::vector<std::vector<TensorSource>> parts;
  for (const Snapshot::Part& part : snapshot.parts) {
    for (TensorSource& tensor : parts.emplace_back(own_tensors(program_, shards_, *session_, part.has))) {
      if (snapshot.float_type && parameters.contains(tensor.name)) tensor = converted(tensor, *snapshot.float_type);
    }
  }
  const bool is_async = may_overlap && spec_.saving.is_async;
  writer_->begin(steps_, std::move(snapshot), std::move(parts), shards_, is_async);
  unsaved_seconds_ = 0;
  if (!is_async) commit();
}

void Trainer::save_if_new(Task& task, bool is_last) {
  commit();
  if (writer_ && saved_step_ != steps_) save(task.snapshot(is_last));
}

void Trainer::commit(bool waits) {
  const std::optional<CheckpointWriter::Saved> saved = writer_ ? writer_->commit(waits) : std::nullopt;
  if (!saved) return;
  if (saved->failure.empty()) {
    saved_step_ = saved->step;
    saved_path_ = saved->path;
    return events_.emit("checkpoint", {{"step", saved_step_}, {"path", saved->path.string()}});
  }
  events_.try_to_write(
      [&] { fail_to_store("step {} was not saved in {}: {}", saved->step, saved->path.string(), saved->failure); });
}

Json Trainer::described(const Json& fields) const {
  Json all{{"format", kRunFormat.number},
           {"device", device_.kind()},
           {"precision", name_of_precision(program_)},
           {"world_size", World::current().size()},
           {"float8", float8_on(layout_, device_.target())},
           {"seed", spec_.seed},
           {"parameters", count_parameters(program_)}};
  all.update(fields);
  return all;
}

Json Trainer::conclude(const char* status, Json fields) {
  commit();
  if (spec_.sinks.trace_every > 0 && spec_.sinks.traces.empty()) note("{}", trace_.table());
  fields.update({{"status", status},
                 {"num_steps", steps_},
                 {"peak_memory_mb", static_cast<double>(most_of_ranks(planned_bytes_)) * 0x1p-20}});
  if (!fault_.empty()) fields["reported"] = reported_;
  events_.emit("end", fields = described(fields));
  if (!spec_.sinks.page.empty() && is_first_rank()) write_page(fields);
  return fields;
}

// Nothing is lost without it.
void Trainer::write_page(Json result) const {
  if (is_emulated(program_.precision, device_.target()))
    result["precision"] = fmt::format("{}, emulated", name_of_precision(program_));
  const Path& file = spec_.sinks.page;
  const std::string failure = failure_of([&] {
    const std::string page = page_of_run(spec_.sinks.events, result, device_.description(), trace_);
    renew_output(file, kPageRole, [&] { write_file(file, page, /*durable=*/false); });
  });
  if (!failure.empty() && !events_.write_error()) warn("{}", failure);
}

Outcome Trainer::outcome(std::string text, const Json& result, std::string error) const {
  if (error.empty()) error = fault_;
  if (const std::optional<Error>& unwritten = events_.write_error()) {
    error += (error.empty() ? "" : "\n") + std::string(unwritten->what());
    if (writer_) error += fmt::format("\nThe checkpoint holds step {}.", saved_step_);
  }
  return {std::move(text), to_text(result), std::move(error), events_.write_error() ? Cause::storage : Cause::other};
}

}  // namespace scoria::inline train
