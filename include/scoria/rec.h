#pragma once

// The one header that a recommendation model includes. docs/rec-models.md is its manual.

#include <scoria/model.h>
#include <scoria/nn.h>

#include <string>
#include <vector>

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

  // A slot with a name. A list is filled up with -1 at its end, and a history at its start.
  struct Field {
    std::string name;
    int64_t count = 0;     // Its ids are below this.
    int length = 1;        // The most that it holds.
    int target = -1;       // For a history: the field that holds the candidate, such as the next item.
    int64_t first_id = 0;  // In a converted table, where fields share the ids: its own id 1.
  };
  // They take the place of `slots` and `ids`, and lie side by side in Batch::ids. A model always finds them filled in.
  std::vector<Field> fields;
  // A line that is not slot text: the names of fields, labels and dense values, parted as its cells are by commas,
  // spaces or semicolons. Between semicolons a list is one cell. "skip" is passed over, "a+b" fills both, and "slots"
  // stands for the rest of the line, as slot:value.
  std::string line;
  const char* dense_name = "dense_feature";
  int training_dense = 0;           // So many last dense values may be missing from rows that are scored.
  bool takes_null_as_zero = false;  // In such a line, and an empty cell too.
  bool dense_scales_ids = false;    // Each id comes with a value.
  int window = 0;                   // Above 0, retrieval trains on the words of a text within so many of each other.

  // Of a converted table. A label with a deviation is a number.
  struct Scale {
    double mean = 0, deviation = 0;
  };
  std::vector<Scale> scales;
  int64_t training_rows = 0;
  bool is_table() const { return training_rows > 0; }
};

// From the keys sparse_inputs_slots, dense_input_dim and sparse_feature_number, and those that describe a table.
Columns slot_columns();

struct EmbeddingOptions {
  Init init = uniform(-1, 1);
  bool pads = false;      // Id 0 reads zeros, and is not trained.
  bool is_dense = false;  // A parameter like any other: all of it can be read, and its `penalties` apply.
};

// An embedding table with a sparse gradient: a step works on the rows that it reads.
class Embedding {
 public:
  Embedding() = default;
  Embedding(Scope name, int64_t count, int64_t width, const EmbeddingOptions& options = {}, Site site = {});

  // Rows in the shape of `ids`. An id of -1 reads zeros.
  Tensor operator()(Tensor ids, Site site = {}) const;
  // All of it. In training, only if it is dense.
  Tensor weights(Site site = {}) const;

 private:
  Tensor weights_;
  bool pads_ = false, is_dense_ = false;
};

// A last batch is filled up with rows whose weight is 0. A model with no slots or no dense values gets one, of zeros.
struct Batch {
  Columns columns;
  Tensor ids;      // i32 [rows, slots]
  Tensor dense;    // [rows, dense]
  Tensor labels;   // [rows, labels], 0 or 1 unless it is a number
  Tensor weights;  // [rows, 1]
};

struct Scores {
  Tensor probabilities;  // [rows, labels]: for a number, its prediction. With no label, [rows, 1] scores.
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
  Tensor losses;      // [rows], in training
  Tensor candidates;  // [items, width], if they are not the table's own rows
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
  // In place of `columns`, unless the config describes a converted table.
  Columns (*own_columns)() = nullptr;
  // The config's optimizer.algorithm prevails.
  enum class Algorithm { adam, lazy_adam, sgd, adagrad } algorithm = Algorithm::adam;
  double first_squares = 0;  // Adagrad's.
  // The gradients of the parameters that match gain l2 times their value, and l1 times its sign.
  struct Penalty {
    const char* pattern;
    double l2 = 0, l1 = 0;
  };
  std::vector<Penalty> penalties;
  // Above 0, scoring takes a running mean of each dense parameter, over about so many epochs of a converted table.
  double averaged_epochs = 0;
  // No result depends on how far the histories are filled up. A batch then costs only as much as its longest.
  bool masks_histories = false;
  // Keys of PaddleRec's config that change nothing there, or follow from others. They are parted by spaces.
  const char* inert_keys = "";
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

// PaddlePaddle's, which adds 1e-4 inside the logarithm. One for each probability.
Tensor log_loss(Tensor probabilities, Tensor labels, Site site = {});
// From probabilities [rows, labels], with that loss.
Scores with_log_loss(Tensor probabilities, const Batch& batch, Site site = {});
// From logits [rows, 2] for one label, with their cross-entropy.
Scores with_cross_entropy(Tensor logits, const Batch& batch, Site site = {});

}  // namespace scoria::rec
#pragma GCC visibility pop

// SCORIA_REC_MODEL(.rank = forward), then any other fields of Model in order.
#define SCORIA_REC_MODEL(...) SCORIA_MODEL(rows, ::scoria::rec::Model, __VA_ARGS__)
