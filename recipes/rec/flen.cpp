// FLEN (Chen et al., 2019): products of the sums of three groups of fields, beside a perceptron.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 32};
const Hyper<const char*> dnn_sizes{"layer_sizes_dnn", "64,32"};
const Hyper<double> dropout_rate{"dropout", 0.2};

// Avazu's fields: 13 of the user, 3 of the item and 6 of the context.
Columns columns() {
  Columns columns{.slots = 22, .ids = declare_hyper("sparse_feature_number", 2500000, {}, {}), .line = "skip"};
  for (int slot = 1; slot <= columns.slots; ++slot) columns.line += "," + std::to_string(slot);
  columns.line += ",click";
  return columns;
}

// Other rows are cut into thirds.
Tensor between_groups(Scope s, Tensor fields, bool is_avazu) {
  const int64_t count = fields.size(1), first = is_avazu ? 13 : (count + 2) / 3,
                second = is_avazu ? 16 : first + (count + 1) / 3;
  const auto sum = [&](int64_t start, int64_t end) {
    return start < end ? fields.narrow(1, start, end - start).sum(1) : full({}, 0.0);
  };
  const Tensor a = sum(0, first), b = sum(first, second), c = sum(second, count),
               weights = param(s, {3}, xavier_uniform(3, 1));
  return weights[0] * a * b + weights[1] * a * c + weights[2] * b * c;
}

Tensor layer(Scope s, Tensor x, int64_t outputs, double dropped, const Batch& batch) {
  x = dropout(s / "within", relu(glorot_linear(s, x, outputs)), dropped);
  return dropout(s / "after", batch_norm(s / "norm", x, batch.weights), dropout_rate);
}

Scores forward(Scope s, const Batch& batch) {
  const Init init = xavier_uniform(batch.columns.ids, width);
  const Tensor fields = field_vectors(s / "embedding", batch, width, {init}, init);
  const Sizes sizes(dnn_sizes);
  Tensor deep = fields.flatten(1);
  // PaddleRec drops out both before and after each of these ReLUs.
  for (int i = 0; i < sizes.size(); ++i)
    deep = layer(s / "mlp" / i, deep, sizes[i], 1 - (1 - dropout_rate) * (1 - dropout_rate), batch);
  const Tensor crossed =
      layer(s / "crossed", between_groups(s / "groups", fields, !batch.columns.is_table()), width, 0, batch);
  return with_logits(glorot_linear(s / "out", cat({crossed, deep}, 1), 1), batch);
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns, .algorithm = Model::Algorithm::adagrad, .first_squares = 1e-3,
                 .inert_keys = "sparse_inputs_slots sparse_num_field");
