// From a job's keys to a pipeline's stages and schedule.
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "data/text_reader.h"
#include "interop/torchtitan/job.h"

namespace scoria::torchtitan {
namespace {

std::string key(const char* name) { return std::string("parallelism.pipeline_parallel_") + name; }

class PipelineBuilder {
 public:
  PipelineBuilder(const JobConfig& config, int64_t layers)
      : config_(config),
        layers_(layers),
        ranks_(config.integer(key("degree"))),
        name_(config.text(key("schedule"))),
        before_(config.integer(key("first_stage_less_layers"))),
        weight_(before_ + layers + config.integer(key("last_stage_less_layers"))) {}

  Pipeline build(int micro_batches) const {
    Pipeline pipeline{.micro_batches = micro_batches};
    const std::string& file = config_.text(key("schedule_csv"));
    const std::string csv = file.empty() ? "" : read_text(file);
    int64_t listed_stages = 0;
    blaming_file([&] { pipeline.schedule = parse_schedule(csv); });
    for (const std::vector<Action>& row : pipeline.schedule) {
      for (const Action& action : row) listed_stages = std::max<int64_t>(listed_stages, action.stage + int64_t{1});
    }
    if (!file.empty() && std::ssize(pipeline.schedule) != ranks_)
      refuse("{}: it has {}, but the pipeline has {} ranks", file, count_of(pipeline.schedule.size(), "row"), ranks_);
    pipeline.first_blocks =
        config_.text(key("split_points")).empty() ? even_cuts(count_stages(listed_stages)) : listed_cuts();
    if (!file.empty()) {
      blaming_file([&] { simulate(pipeline.schedule, pipeline.stages(), pipeline.micro_batches); });
      return pipeline;
    }
    if (name_.starts_with("PipelineSchedule"))
      config_.reject(key("schedule"), "it needs a table in {}", key("schedule_csv"));
    if (!fits(pipeline.stages())) config_.reject(key("split_points"), "{}", misfit(pipeline.stages()));
    pipeline.schedule =
        make_schedule(kind(pipeline), static_cast<int>(ranks_), pipeline.stages(), pipeline.micro_batches);
    for (std::vector<Action>& row : pipeline.schedule) {
      for (Action& action : row) action.overlaps &= config_.flag(key("expert_parallel_overlap"));
    }
    return pipeline;
  }

 private:
  template <class Work>
  void blaming_file(Work work) const {
    try {
      work();
    } catch (const Error& error) {
      refuse("{}: {}", config_.text(key("schedule_csv")), error.what());
    }
  }

  // Too few micro-batches never fill DualPipeV, and the other V then has the same stages.
  ScheduleKind kind(const Pipeline& pipeline) const {
    if (name_ == "DualPipeV" && pipeline.micro_batches >= pipeline.stages()) return ScheduleKind::dual_pipe_v;
    if (name_ == "GPipe" || name_ == "LoopedBFS") return ScheduleKind::gpipe;
    if (is_v()) return ScheduleKind::v_zero_bubble;
    return name_ == "InterleavedZeroBubble" ? ScheduleKind::interleaved_zero_bubble : ScheduleKind::one_f_one_b;
  }

  bool is_v() const { return name_ == "ZBVZeroBubble" || name_ == "DualPipeV"; }
  bool is_single() const { return name_ == "1F1B" || name_ == "GPipe" || name_ == "PipelineScheduleSingle"; }
  bool fits(int64_t stages) const {
    return is_single() ? stages == ranks_ : is_v() ? stages == 2 * ranks_ : stages % ranks_ == 0 && stages > ranks_;
  }
  std::string misfit(int64_t stages) const {
    return fmt::format("that makes {}, but {} needs {} on each of the {} ranks", count_of(stages, "stage"), name_,
                       is_single() ? "one"
                       : is_v()    ? "two"
                                   : "the same number, from two,",
                       ranks_);
  }

  int64_t count_stages(int64_t listed) const {
    const std::optional<int64_t> each = config_.optional_integer(key("layers_per_stage"));
    if (!each) return listed > 0 ? listed : ranks_ * (is_single() ? 1 : 2);
    if (listed > 0 || fits(ceil_div(weight_, *each))) return ceil_div(weight_, *each);
    std::vector<int64_t> working;
    for (int64_t other = 1; other <= weight_ && working.size() < 8; ++other) {
      if (fits(ceil_div(weight_, other))) working.push_back(other);
    }
    config_.reject(key("layers_per_stage"), "{}\n{}", misfit(ceil_div(weight_, *each)),
                   working.empty() ? "Leave it out." : fmt::format("These would work: {}", fmt::join(working, ", ")));
  }

  // The embedding and the output count as so many layers, and the first stages take what is left over.
  std::vector<int> even_cuts(int64_t stages) const {
    if (stages > weight_) {
      config_.reject(key("degree"),
                     "{} makes {} stages, but {} layers, the embedding and the output give at most {}\nA degree up to "
                     "{} would work.",
                     name_, stages, layers_, weight_, weight_ * ranks_ / stages);
    }
    std::vector<int> cuts;
    for (int64_t stage = 0; stage < stages; ++stage) {
      const int64_t start = stage * (weight_ / stages) + std::min(stage, weight_ % stages);
      cuts.push_back(static_cast<int>(std::clamp<int64_t>(start - before_, 0, layers_)));
    }
    return cuts;
  }

  std::vector<int> listed_cuts() const {
    std::vector<int> cuts{0};
    for (const std::string& point : config_.list(key("split_points"))) {
      const int layer = point.starts_with("layers.") ? whole_number<int>(point.substr(7)).value_or(-1) : -1;
      if (layer < cuts.back() || layer >= layers_)
        config_.reject(key("split_points"), "expected rising layers, as in layers.2,layers.4");
      cuts.push_back(layer);
    }
    return cuts;
  }

  const JobConfig& config_;
  int64_t layers_, ranks_;
  std::string name_;
  int64_t before_, weight_;
};

}  // namespace

Pipeline pipeline_of(const JobConfig& config, int64_t layers, int micro_batches) {
  return PipelineBuilder(config, layers).build(micro_batches);
}

}  // namespace scoria::torchtitan
