#include "train/merging.h"

#include <cstring>

#include "train/checkpoint.h"

namespace scoria::inline train {
namespace {

std::vector<float> floats_of(const StoredTensors& tensors, const std::string& name, const Dims& start,
                             const Dims& shape) {
  const std::string bytes = tensors.read({name, DType::f32, shape}, start);
  std::vector<float> values(product(shape));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

void merge_layer(const std::shared_ptr<const StoredTensors>& apart, const std::string& layer, const Adapters& adapters,
                 StoredTensors& tensors) {
  const std::string in = layer + std::string(kAdapterIn), out = layer + std::string(kAdapterOut);
  const std::string weight = std::ranges::binary_search(apart->names(), layer) ? layer : layer + ".weight";
  const Dims whole = apart->shape_of(weight);
  const int of_outputs = adapters.are_transposed ? 1 : 0;
  const int64_t rank = adapters.rank;
  if (whole.size() != 2 || apart->shape_of(in) != Dims{rank, whole[1 - of_outputs]} ||
      apart->shape_of(out) != Dims{whole[of_outputs], rank})
    refuse("{}: the adapters of '{}' do not fit it", apart->first_file().path().string(), weight);
  tensors.decode_as(weight, whole, {weight, in, out}, [=](const Dims& start, const Dims& shape) {
    const int64_t outputs = shape[of_outputs], inputs = shape[1 - of_outputs];
    const std::vector<float> a = floats_of(*apart, in, {0, start[1 - of_outputs]}, {rank, inputs}),
                             b = floats_of(*apart, out, {start[of_outputs], 0}, {outputs, rank});
    std::vector<float> values = floats_of(*apart, weight, start, shape), change(inputs);
    for (int64_t output = 0; output < outputs; ++output) {
      std::ranges::fill(change, 0);
      for (int64_t r = 0; r < rank; ++r) {
        for (int64_t i = 0; i < inputs; ++i) change[i] += b[output * rank + r] * a[r * inputs + i];
      }
      for (int64_t i = 0; i < inputs; ++i)
        values[of_outputs == 0 ? output * inputs + i : i * outputs + output] +=
            static_cast<float>(adapters.scale()) * change[i];
    }
    return values;
  });
}

}  // namespace

Adapters adapters_in(const Path& checkpoint) {
  if (!is_checkpoint_folder(checkpoint)) return {};
  return read_record(checkpoint, "choose another checkpoint",
                     [](const Json& record) { return std::optional(record.value("adapters", Adapters())); });
}

StoredTensors merged(const std::function<StoredTensors()>& open, const Adapters& adapters) {
  StoredTensors tensors = open();
  if (adapters.rank == 0) return tensors;
  const auto apart = std::make_shared<const StoredTensors>(open());
  for (const std::string& name : apart->names()) {
    if (name.ends_with(kAdapterIn))
      merge_layer(apart, name.substr(0, name.size() - kAdapterIn.size()), adapters, tensors);
  }
  return tensors;
}

}  // namespace scoria::inline train
