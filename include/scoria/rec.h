#pragma once

// The one header that a recommendation model includes. docs/rec-models.md is its manual.

#include <scoria/model.h>
#include <scoria/nn.h>

#pragma GCC visibility push(default)
namespace scoria::rec {

constexpr int kApiVersion = kRecipeApiVersion;

// What a model takes of each row.
struct Columns {
  int slots = 0;  // For retrieval, the length of a history.
  int dense = 0;
  int64_t ids = 0;               // Ids are below this.
  const char* labels = "click";  // Their names in the data's order, parted by commas.
  bool takes_log_of_dense = false;
  int negatives = 0;  // For retrieval: the items that a batch samples.
};

// From the keys sparse_inputs_slots, dense_input_dim and sparse_feature_number.
Columns slot_columns();

struct EmbeddingOptions {
  Init init = uniform(-1, 1);
  bool pads = false;  // Id 0 reads zeros, and is not trained.
};

// An embedding table with a sparse gradient: a step works on the rows that it reads.
class Embedding {
 public:
  Embedding() = default;
  Embedding(Scope name, int64_t count, int64_t width, const EmbeddingOptions& options = {}, Site site = {});

  // Rows in the shape of `ids`. An id of -1 reads zeros.
  Tensor operator()(Tensor ids, Site site = {}) const;
  // All of it, outside training.
  Tensor weights(Site site = {}) const;

 private:
  Tensor weights_;
  bool pads_ = false;
};

// A last batch is filled up with rows whose weight is 0. A model with no slots or no dense values gets one, of zeros.
struct Batch {
  Columns columns;
  Tensor ids;      // i32 [rows, slots]
  Tensor dense;    // [rows, dense]
  Tensor labels;   // [rows, labels], 0 or 1
  Tensor weights;  // [rows, 1]
};

struct Scores {
  Tensor probabilities;  // [rows, labels]
  Tensor losses;         // [rows]
};

struct Histories {
  Columns columns;
  Tensor items;  // i32 [rows, slots], filled up with -1
  // In training: each row's next item [rows] and the batch's negatives [negatives], with the log of how often a sample
  // of negatives is expected to hold each.
  Tensor targets, negatives, log_q_of_targets, log_q_of_negatives;
};

// An item's score is its largest inner product with one of the vectors.
struct Interests {
  Tensor vectors;  // [rows, interests, width]
  Embedding items;
  Tensor losses;  // [rows], in training
};

struct Model {
  Scores (*rank)(Scope root, const Batch& batch) = nullptr;
  Interests (*retrieve)(Scope root, const Histories& batch) = nullptr;
  Columns (*columns)() = slot_columns;
  double clip_norm = 0;      // Of all gradients together. 0: none.
  const char* decayed = "";  // The gradients of the parameters that match gain `decay` times their value.
  double decay = 0;
  // For the log.
  const char* loss_name = "loss";
  bool logs_accuracy = false;
};

// The widths of layers, from a hyperparameter such as "512,256".
class Sizes {
 public:
  Sizes(const Hyper<const char*>& list, Site site = {});

  int size() const { return count_; }
  int64_t operator[](int layer) const { return sizes_[layer]; }

 private:
  static constexpr int kMostLayers = 64;

  int64_t sizes_[kMostLayers] = {};
  int count_ = 0;
};

// Normal, and cut off at two deviations.
constexpr Init truncated_normal(double deviation) { return {Init::Kind::truncated_normal, 0, deviation}; }
// Glorot's.
Init xavier_uniform(int64_t inputs, int64_t outputs);
// 1 / sqrt(count).
double inverse_root(int64_t count);

// With a bias. The weights are normal, with deviation 1 / sqrt(inputs).
Tensor dense_layer(Scope name, Tensor x, int64_t outputs, Site site = {});
// "<name>.0" and so on, each with a ReLU and then dropout.
Tensor hidden_layers(Scope name, Tensor x, const Sizes& sizes, double dropout_rate = 0, Site site = {});
// Of x [rows, channels], over the rows whose weight is 1. Evaluation uses running statistics, with momentum 0.9.
Tensor batch_norm(Scope name, Tensor x, Tensor weights, Site site = {});

// From probabilities [rows, labels], with PaddlePaddle's log-loss, which adds 1e-4 inside each logarithm.
Scores with_log_loss(Tensor probabilities, const Batch& batch, Site site = {});
// From logits [rows, 2] for one label, with their cross-entropy.
Scores with_cross_entropy(Tensor logits, const Batch& batch, Site site = {});

}  // namespace scoria::rec
#pragma GCC visibility pop

// SCORIA_REC_MODEL(.rank = forward), then any other fields of Model in order.
#define SCORIA_REC_MODEL(...) SCORIA_MODEL(rows, ::scoria::rec::Model, __VA_ARGS__)
