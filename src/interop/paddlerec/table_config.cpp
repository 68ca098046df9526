#include "interop/paddlerec/table_config.h"

#include <fmt/ranges.h>

#include <bit>

namespace scoria::paddlerec {
namespace {

std::string description_of_rows(const Encoding& encoding, int64_t training_rows) {
  std::vector<std::string> names;
  std::vector<int64_t> sizes, lengths, targets;
  for (const Column& column : encoding.columns) {
    if (column.categories.empty()) continue;
    names.push_back(column.name);
    sizes.push_back(std::ssize(column.categories));
    lengths.push_back(column.length);
    targets.push_back(0);
  }
  for (const History& history : encoding.histories) {
    sizes.push_back(0);
    lengths.push_back(history.length);
    targets.push_back(std::ranges::find(names, history.target) - names.begin() + 1);
  }
  std::string text = fmt::format(R"(  # The label counts as a slot.
  sparse_inputs_slots: {}
  dense_input_dim: {}
  sparse_feature_number: {}
  # These describe the converted rows to any model.
  rows:
    training: {}
    slot_sizes: [{}]
    slot_lengths: [{}]
    slot_targets: [{}]
    labels: {}
)",
                                 sizes.size() + 1, encoding.dense_count(), encoding.table_rows(),
                                 std::min<int64_t>(training_rows, INT32_MAX), fmt::join(sizes, ", "),
                                 fmt::join(lengths, ", "), fmt::join(targets, ", "), to_text(encoding.label_slots()));
  if (std::ranges::none_of(encoding.labels, &Label::is_number)) return text;
  std::vector<double> means, deviations;
  for (const Label& label : encoding.labels) {
    means.push_back(label.mean);
    deviations.push_back(label.deviation);
  }
  return text + fmt::format("    label_means: {}\n    label_deviations: {}\n", means, deviations);
}

std::string keys_for_later_rows(const Encoding& encoding) {
  if (encoding.time.empty()) return "";
  std::string text = "  # Later rows bring new ids, and old counts mislead.\n  id_dropout: 0.1\n  uses_counts: False\n";
  for (int slot = 0; const Column& column : encoding.columns) {
    if (column.categories.empty()) continue;
    ++slot;
    if (column.name == encoding.user) text += fmt::format("  user_slot: {}\n  linear_share: 0.4\n", slot);
  }
  return text;
}

}  // namespace

std::string config_of_table(const Encoding& encoding, int64_t training_rows, bool validates, const std::string& name) {
  const auto batch =
      std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(training_rows / 100)), 16, 65536);
  const char* validation =
      validates ? "  validation_data_dir: validation\n  early_stop_patience: 4\n  refit: True\n" : "";
  return fmt::format(
      R"(runner:
  model: tabular
  train_data_dir: train
{0}  test_data_dir: test
  model_save_path: {1}
  models_beside_config: True
  shuffle: True
  train_batch_size: {2}
  infer_batch_size: 512
  epochs: {3}
  print_interval: {4}

hyper_parameters:
  optimizer:
    algorithm: adam
    learning_rate: 0.005
{5}{6}{7})",
      validation, to_text("output_model_" + name), batch, validates ? 50 : 10,
      std::max<int64_t>(training_rows / batch / 2, 10), validates ? "    plateau_factor: 0.5\n" : "",
      keys_for_later_rows(encoding), description_of_rows(encoding, training_rows));
}

}  // namespace scoria::paddlerec
