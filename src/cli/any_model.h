#pragma once

#include "cli/common.h"
#include "tasks/text/stored_model.h"

namespace scoria::cli {

// What a command is given as a model: a run, a job's checkpoint, a Hugging Face folder, or a hub's id.
struct AnyModel {
  explicit AnyModel(const std::string& name);

  text::StoredModel open(const std::string& precision, Device& device) const;

  Path place;
  bool is_of_job_or_hub = false;
  bool has_config = false;  // Its network is a config.json's, and not a recipe's.
};

}  // namespace scoria::cli
