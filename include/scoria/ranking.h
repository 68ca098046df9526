#pragma once

// Layers that the stock recommendation models share, for fields with several ids, histories and numbers to predict.

#include <scoria/functions.h>
#include <scoria/rec.h>

#pragma GCC visibility push(default)
namespace scoria::rec {

// ---- Fields ----

// [rows, its length]. In a converted table they are the field's own ids, from 1, with 0 for an unknown value.
Tensor ids_of(const Batch& batch, int field, Site site = {});
// From a vector for each of Batch::ids, [rows, slots, width], to the mean for each field: [rows, fields, width].
Tensor pooled(Tensor vectors, const Batch& batch, Reduction reduction = Reduction::mean, Site site = {});
// Those of the table `name`, and after them a vector "<name>.dense" for each dense value, which that scales.
Tensor field_vectors(Scope name, const Batch& batch, int64_t width, const EmbeddingOptions& options, Init of_dense,
                     Site site = {});
// The pooled vectors of a table "embedding" and the dense values, side by side; without slots, just those.
Tensor flat_features(Scope root, const Batch& batch, int64_t width = 16, Site site = {});

// Of [rows, fields, width]: the sum of the inner products of all pairs, [rows, 1].
Tensor pairwise_sum(Tensor fields, Site site = {});
// Of [rows, n, n, ...]: the entries above the diagonal, row by row, as [rows, n (n - 1) / 2, ...].
Tensor above_diagonal(Tensor x, Site site = {});

// ---- Histories ----

// The first fields that are histories, which must be of one length, with a width for each. The last serves any more.
class Behaviour {
 public:
  Behaviour(const Batch& batch, std::vector<int64_t> widths, Site site = {});

  // Each has a table of its own, "<name>.0" and so on, and their vectors lie side by side. By default they start as
  // Glorot's.
  Tensor history(Scope name, EmbeddingOptions options = {{Init::Kind::custom}},
                 Site site = {}) const;  // [rows, length, width]
  Tensor target(Scope name, EmbeddingOptions options = {{Init::Kind::custom}}, Site site = {}) const;  // [rows, width]
  // As `history`, for ids that are drawn at random.
  Tensor negatives(Scope name, EmbeddingOptions options = {{Init::Kind::custom}}, Site site = {}) const;
  // [rows, length, 1]: where the history has an item.
  Tensor is_item(Site site = {}) const;
  // [rows, 1], from a table with a number for each candidate of the first history.
  Tensor target_bias(Scope name, Site site = {}) const;
  // x, and in a converted table after it the flat_features of all the row.
  Tensor with_context(Scope root, Tensor x, Site site = {}) const;

 private:
  enum class Ids { history, target, random };
  Tensor vectors(Scope name, EmbeddingOptions options, Ids ids) const;

  const Batch& batch_;
  std::vector<int64_t> widths_;
  std::vector<int> fields_;
};

// Layers of 80, 40 and 1 outputs, with sigmoids between.
Tensor small_perceptron(Scope name, Tensor x, Site site = {});
// That of [item, query, item - query, item * query], as [rows, length, 1]. The query may be one for all positions.
Tensor activation_unit(Scope name, Tensor items, Tensor query, Site site = {});
// The states of a GRU over [rows, length, inputs]. Where `is_item` is given and false, the state stays.
Tensor gru(Scope name, Tensor x, int64_t size, Tensor is_item = {}, Site site = {});

// ---- Layers ----

// With a bias that starts at that value. The weights are Glorot's.
Tensor glorot_linear(Scope name, Tensor x, int64_t outputs, double bias = 0, Site site = {});
// All weights start at 10^-(number + 1), and the bias at 0.1, as in PaddleRec's models of several tasks.
Tensor constant_linear(Scope name, int number, Tensor x, int64_t outputs, Site site = {});
Tensor batch_norm(Scope name, Tensor x, Tensor weights, double momentum, double epsilon, Site site = {});
// Of experts [rows, experts, width], by the softmax of logits [rows, experts].
Tensor gated_sum(Tensor experts, Tensor logits, Site site = {});
// Of two logits on the last axis: the lead of the second.
Tensor lead_of(Tensor logits, Site site = {});
Tensor cosine(Tensor a, Tensor b, Site site = {});

// ---- Losses ----

// A linear model's probabilities, which are then scored beside the model's.
void report_baseline(Tensor probabilities);
// As an entry of Model::penalties, for one parameter.
void decay(Scope parameter, double l2);

// From logits [rows, labels], with their cross-entropy. For a label that is a number, the logit is the prediction in
// deviations from the mean, and the loss its squared error.
Scores with_logits(Tensor logits, const Batch& batch, Site site = {});
// The same, but outside a converted table with the log-loss of with_log_loss, which cannot mend a sure mistake.
Scores with_padded_logits(Tensor logits, const Batch& batch, Site site = {});

}  // namespace scoria::rec
#pragma GCC visibility pop
