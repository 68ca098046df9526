#include "interop/huggingface/weight_names.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "interop/huggingface/quantized.h"
#include "report/escape.h"

namespace scoria::huggingface {
namespace {

constexpr std::string_view kExperts = ".mlp.experts.", kBalanceBias = ".e_score_correction_bias";

// "model.layers.0.mlp.experts.7.up_proj.weight" is entry 7 of "model.layers.0.mlp.experts.up_proj.weight".
StoredTensors::Place place_in_model(std::string name) {
  if (constexpr std::string_view kOfText = "language_model."; name.starts_with(kOfText)) name.erase(0, kOfText.size());
  const size_t found = name.find(kExperts);
  if (found == std::string::npos) return {name};
  const size_t first = found + kExperts.size(), length = name.find('.', first) - first;
  const std::optional<int> expert = whole_number<int>(name.substr(first, length));
  if (!expert || *expert < 0) return {name};
  return {name.erase(first, length + 1), *expert};
}

// The first GPT-2s were saved without their head.
StoredTensors::Place place_in_gpt2(std::string name) {
  const bool is_bare =
      name.starts_with("h.") || name.starts_with("wte.") || name.starts_with("wpe.") || name.starts_with("ln_f.");
  return {is_bare ? "transformer." + name : std::move(name)};
}

bool is_of_vision(const std::string& name) {
  return name.starts_with("vision_model.") || name.starts_with("vision_tower.") ||
         name.starts_with("multi_modal_projector.");
}

bool is_of_model(const std::string& name) {
  if (is_of_vision(name) || name.ends_with(".attn.bias")) return false;  // That is GPT-2's mask.
  constexpr std::array kEnds{".weight", ".bias", ".sinks", "_proj", "_proj_bias"};
  return name.ends_with(kBalanceBias) ||
         std::ranges::any_of(kEnds, [&](const char* end) { return name.ends_with(end); });
}

}  // namespace

StoredTensors open_weights(const Architecture& model, const Path& place, const Adapters& adapters) {
  const auto place_of = model.family == Family::gpt2 ? place_in_gpt2 : place_in_model;
  StoredTensors tensors = merged([&] { return StoredTensors(place, place_of); }, adapters);
  decode_quantized(model, std::make_shared<StoredTensors>(place, place_of), tensors);
  const std::vector<std::string> names = tensors.names();
  const std::string next_layer =
      fmt::format("{}.{}.", model.family == Family::gpt2 ? "transformer.h" : "model.layers", model.layers);
  const bool predicts_further = std::ranges::binary_search(names, next_layer + "eh_proj.weight");
  for (const std::string& name : names) {
    if (is_of_vision(name)) continue;
    if ((name.starts_with(next_layer) && !predicts_further) || (name.ends_with(".bias") && !model.has_biases()) ||
        (!model.qk_norm && name.ends_with(".q_norm.weight")))
      refuse("{}: it is another model, since this one has no place for '{}'", place.string(), one_line(name));
  }
  return tensors;
}

bool are_in_bf16(const StoredTensors& tensors) {
  return std::ranges::all_of(tensors.names(), [&](const std::string& name) {
    return !is_of_model(name) || is_adapter(name) || tensors.type_of(name) == "BF16";
  });
}

std::vector<TensorSource> published_tensors(const StoredTensors& tensors, DType dtype) {
  std::vector<TensorSource> published;
  for (const std::string& name : tensors.names()) {
    if (!is_of_model(name)) continue;
    const size_t found = name.find(kExperts);
    if (found == std::string::npos || !name.ends_with(".weight")) {
      // The bias differs between experts by less than 16 bits would keep.
      published.push_back(tensors.source(name, name.ends_with(kBalanceBias) ? DType::f32 : dtype));
      continue;
    }
    for (int64_t expert = 0; expert < tensors.shape_of(name)[0]; ++expert) {
      published.push_back(tensors.source(name, dtype, expert));
      published.back().name.insert(found + kExperts.size(), fmt::format("{}.", expert));
    }
  }
  return published;
}

std::string obstacle_to_export(const Architecture& model) {
  return model.family == Family::deepseek_v3 && !model.experts.sigmoid
             ? "its router takes a softmax, and transformers' DeepSeek-V3 would take a sigmoid in its place"
             : "";
}

}  // namespace scoria::huggingface
