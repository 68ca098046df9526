// AITM (Xi et al., 2021): what the tower of clicks has found passes to that of purchases, by attention.
#include <scoria/ranking.h>

#include <sstream>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"embedding_size", 5};
const Hyper<const char*> tower_sizes{"dims", "128,64,32"};
const Hyper<const char*> dropout_rates{"drop_prob", "0.1,0.3,0.3"};
const Hyper<const char*> vocabulary{"feature_vocabulary", "101:201,121:98,122:14,205:401,206:301"};

std::vector<std::string> entries_of(const char* list) {
  std::istringstream text(list);
  std::vector<std::string> entries;
  for (std::string entry; std::getline(text, entry, ',');) entries.push_back(entry);
  return entries;
}

Columns columns() {
  Columns columns{.labels = "click,purchase", .line = "click,purchase"};
  for (const std::string& entry : entries_of(vocabulary)) {
    const size_t colon = entry.find(':');
    columns.fields.push_back({entry.substr(0, colon), std::strtol(entry.c_str() + colon + 1, nullptr, 10)});
    columns.line += "," + columns.fields.back().name;
  }
  return columns;
}

Tensor layer(Scope s, Tensor x, int64_t outputs, size_t place) {
  const std::vector<std::string> rates = entries_of(dropout_rates);
  const double rate = rates.empty() ? 0 : std::strtod(rates[std::min(place, rates.size() - 1)].c_str(), nullptr);
  return dropout(s / "dropout", relu(glorot_linear(s, x, outputs)), rate);
}

Tensor tower(Scope s, Tensor x, const Sizes& sizes) {
  for (int i = 0; i < sizes.size(); ++i) x = layer(s / i, x, sizes[i], i);
  return x;
}

Tensor features(Scope s, const Batch& batch) {
  if (batch.columns.is_table()) return flat_features(s, batch, width);
  std::vector<Tensor> vectors;
  for (int i = 0; const Columns::Field& field : batch.columns.fields) {
    const Embedding table(s / "table" / i, field.count, width,
                          {.init = xavier_uniform(field.count, width), .is_dense = true});
    vectors.push_back(table(ids_of(batch, i++)));
  }
  return cat(vectors, 1).flatten(1);
}

Scores forward(Scope s, const Batch& batch) {
  require(batch.labels.size(1) == 2 && batch.columns.scales.empty(),
          "this model needs two labels: a click, and a purchase that can only follow one");
  const Tensor x = features(s, batch), click = tower(s / "click", x, tower_sizes);
  const int64_t size = click.size(1);
  const Tensor both = stack({tower(s / "purchase", x, tower_sizes), layer(s / "passed", click, size, SIZE_MAX)}, 1);
  const auto project = [&](const char* name) {
    return linear(s / name, both, size, {.init = xavier_uniform(size, size)});
  };
  const Tensor q = project("q"), k = project("k"),
               purchase = gated_sum(project("v"), (q * k).sum(2) * inverse_root(size));
  Scores scores = with_logits(
      cat({glorot_linear(s / "out.click", click, 1), glorot_linear(s / "out.purchase", purchase, 1)}, 1), batch);
  // A purchase is no likelier than its click. PaddleRec sums this term over the batch.
  scores.losses += 0.6 * batch.weights.sum() * relu(lead_of(scores.probabilities)).squeeze(1);
  return scores;
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns, .penalties = {{"*", 1e-6}});
