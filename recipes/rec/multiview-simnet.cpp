// Multi-view SimNet: one GRU reads a query and titles, and the right title's cosine must lead by a margin.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> words{"sparse_feature_dim", 6327};
const Hyper<int> width{"embedding_dim", 128};
const Hyper<int> state_size{"query_encode_dim", 128};
const Hyper<int> hidden_size{"hidden_size", 128};
const Hyper<const char*> encoder{"query_encoder", "gru"};
const Hyper<double> margin{"margin", 0.1};

Columns columns() {
  const auto length = [](const char* key, int usual) { return declare_hyper(key, usual, {}, {}); };
  return {.labels = "",
          .fields = {{"0", words, length("query_len", 79)},
                     {"1", words, length("pos_len", 99)},
                     {"2", words, length("neg_len", 90)}}};
}

Scores forward(Scope s, const Batch& batch) {
  require(std::string(encoder) == "gru", "query_encoder must be gru, the only one that runs in PaddleRec");
  const Embedding table(s / "embedding", words, width, {xavier_uniform(words, width), /*pads=*/true});
  const auto encoded = [&](const char* tower, int field) {
    return glorot_linear(s / tower, gru(s / "gru", table(ids_of(batch, field)), state_size).amax(1), hidden_size);
  };
  const Tensor query = encoded("query", 0), right = cosine(query, encoded("title", 1));
  return {right.unsqueeze(1), training() ? relu(margin - right + cosine(query, encoded("title", 2))) : right};
}

SCORIA_REC_MODEL(.rank = forward, .columns = columns, .inert_keys = "title_encoder title_encode_dim");
