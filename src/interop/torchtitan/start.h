#pragma once

// The weights that a job starts from, and whether they are of its model.

#include "interop/huggingface/model_files.h"
#include "interop/torchtitan/checkpoint_record.h"
#include "interop/torchtitan/job.h"

namespace scoria::torchtitan {

struct Start {
  Path weights;             // Empty: random ones.
  bool is_resumed = false;  // They are a checkpoint in the job's own folder.
  std::optional<SavedProgress> saved;
  std::optional<std::string> initial;  // As JobProgress has it.

  // Where their config.json and their tokenizer lie.
  Path folder() const;
  // `group` is a value of checkpoint.exclude_from_loading.
  bool loads(const JobConfig& config, const std::string& group) const;
};

// Empty if the job names none.
Path initial_weights(const Job& job);
// The job's own latest checkpoint comes before its initial weights.
Start start_of(const Job& job);

// Those of a checkpoint that the job does not go on training. Refuses to resume with others.
Adapters adapters_to_merge(const Job& job, const Start& start);

// A flavor's name stands for Llama 3 and 3.1 alike, so the weights say how positions are scaled. They also
// say how they are quantized.
void adopt_from_weights(Job& job, const Start& start);

// Each refuses with the difference.
void require_same_architecture(const Architecture& model, const Start& start);
// Of the recipe, and of its values but for the optimizer's.
void require_same_recipe(const Job& job, const text::RunSettings& settings, const Start& start);
void require_same_tokens(const Tokenizer& tokenizer, const Start& start);
}  // namespace scoria::torchtitan
