// DSSM (Huang et al., 2013): two towers, whose cosine tells a query's document from others.
#include <scoria/ranking.h>

#include <sstream>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> size{"trigram_d", 2900};
const Hyper<int> negatives{"neg_num", 1};
const Hyper<const char*> fc_sizes{"fc_sizes", "300,300,128"};
const Hyper<const char*> activations{"fc_acts", "relu,relu,relu"};

// The query, its document, and in training the others.
Columns columns() {
  return {.dense = (2 + negatives) * size, .labels = "", .line = "dense_feature", .training_dense = negatives * size};
}

Tensor tower(Scope s, Tensor x, const Sizes& sizes) {
  std::istringstream names(activations.get());
  for (int i = 0; i < sizes.size(); ++i) {
    std::string name;
    std::getline(names, name, ',');
    x = glorot_linear(s / i, x, sizes[i]);
    if (name == "relu") x = relu(x);
  }
  return x;
}

Scores forward(Scope s, const Batch& batch) {
  const Tensor texts = batch.dense.unflatten(1, {-1, size});
  const Tensor documents = tower(s / "document", texts.narrow(1, 1, training() ? 1 + negatives : 1), fc_sizes);
  const Tensor cosines = cosine(tower(s / "query", texts.narrow(1, 0, 1), fc_sizes), documents);
  return {cosines.narrow(1, 0, 1), -log_softmax(cosines, 1).narrow(1, 0, 1).squeeze(1)};
}

SCORIA_REC_MODEL(.rank = forward, .columns = columns, .inert_keys = "slice_end");
