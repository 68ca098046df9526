#pragma once

#include "engine/graph/recorder.h"
#include "train/registry.h"

namespace scoria::inline train {

// The functions that the trainer runs, if the model has them. Each takes i32 scalars `seed`; the last two also `step`
// and `micro_batch`, and the f32 `progress`. Their scalar outputs are "loss", and what the model reports.
//
//   init        gives the parameters their first values
//   init_state  then the other state, which may copy them
//   micro_step  takes one micro-batch
//   update      applies the gradient sums that those have left, and clears them
constexpr std::string_view kGradientPrefix = "grad.", kAppliedPrefix = "applied.", kLossScale = "loss_scale";

// The trainer's own operations have no line in the model's file.
inline Site trainer_site() { return {"(trainer)", 0}; }

// What a task records any model with.
class ModelRecorder : public Recorder {
 public:
  ModelRecorder(std::string file, RecordingOptions options) : Recorder(std::move(options)), file_(std::move(file)) {}
  // For messages.
  const std::string& file() const { return file_; }

  // A function that may read the clock.
  void record_clocked(const std::string& name, const std::function<void()>& body, bool training = true);
  // Adds a micro-batch's share of the gradients to their sums. Unless `of_all`, it passes over the parameters that the
  // loss does not depend on. In an fp16 run the loss is scaled. Gives the number of elements.
  int64_t add_gradients(Tensor loss, int64_t micro_batches, bool of_all);
  // For those sums. In an fp16 run, a step whose gradients have overflowed changes nothing.
  void record_update(const std::function<void(Params)>& update, const std::string& name = "update");
  // As the state "applied.<parameter>".
  void keep_gradient(Param p, Tensor gradient);
  // Adds the initializers.
  Program finish();

 private:
  Tensor temporary_of(int parameter, std::string_view prefix);
  void keep_loads();
  void update_unless_overflowed(const std::vector<Param>& scaled, const std::function<void(Params)>& update);

  std::string file_;
  struct Trained {
    int parameter;
    int gradient, ids = kNoState;  // Their states; `ids` if it is sparse.
  };
  Trained store_rows(Param p, int64_t micro_batches);

  std::vector<Trained> trained_;
  bool has_left_gradients_ = false;  // For an update, which then ends the step.
};

// A task's side of recording: from a model's definition and the bytes of the sizes that were asked for, to those of
// what else the task needs to know of it.
struct TaskRecorder {
  const ModelKind* kind;
  std::string (*record)(ModelRecorder& recorder, const void* definition, std::string_view sizes);
};

int count_blocks(const Program& program);
int64_t count_parameters(const Program& program);

}  // namespace scoria::inline train
