#include "cli/any_model.h"

#include "interop/huggingface/hub.h"
#include "interop/huggingface/saved_model.h"
#include "interop/torchtitan/step_folders.h"
#include "tasks/text/trained_model.h"

namespace scoria::cli {

AnyModel::AnyModel(const std::string& name) : place(huggingface::model_place(name)) {
  const std::optional<Path> saved = torchtitan::find_saved_model(place);
  place = saved.value_or(place);
  is_of_job_or_hub = saved.has_value();
  has_config = saved && !text::holds_recipe(*saved);
}

text::StoredModel AnyModel::open(const std::string& precision, Device& device) const {
  return has_config ? huggingface::open_saved_model(place, precision, device.target())
                    : text::TrainedModel(place, precision, device).stored();
}

}  // namespace scoria::cli
