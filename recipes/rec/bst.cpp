// BST (Chen et al., 2019): a transformer block over the history and the candidate. As in PaddleRec it has no norms,
// and each position and the user add a logit of their own.
#include <scoria/ranking.h>

#include <algorithm>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> item_width{"item_emb_size", 96};
const Hyper<int> category_width{"cat_emb_size", 96};
const Hyper<int> position_width{"position_emb_size", 96};
const Hyper<int> heads{"n_head", 6};
const Hyper<int> key_size{"d_key", 48};
const Hyper<int> value_size{"d_value", 48};
const Hyper<int> inner_size{"d_inner_hid", 512};
const Hyper<const char*> fc_sizes{"fc_sizes", "1024,512,256"};
const Hyper<double> dropout_rate{"dropout_rate", 0.2};
// What is done before the attention and after each sum: a "d" is a dropout at dropout_rate, unless the second key is 0.
const Hyper<const char*> steps{"postprocess_cmd", "da"};
const Hyper<double> dropout_switch{"prepostprocess_dropout", 0.2};

Columns columns() {
  const auto key = [](const char* name, int usual) { return declare_hyper(name, usual, {}, {}); };
  const int items = key("item_count", 63001), categories = key("cat_count", 801), times = key("position_count", 5001),
            length = key("max_len", 100);
  return {.labels = "label",
          .fields = {{"userid", key("user_count", 192403)},
                     {"history", items, length, 4},
                     {"cate", categories, length, 5},
                     {"position", times, length, 6},
                     {"target", items},
                     {"target_cate", categories},
                     {"target_position", times}}};
}

Tensor layer(Scope s, Tensor x, int64_t outputs, int64_t spread) {
  return linear(s, x, outputs, {.init = normal(0, 0.1 * inverse_root(spread)), .bias = true});
}

Tensor encoded(Scope s, Tensor x, Tensor is_there) {
  const int64_t size = x.size(2);
  const auto dropped = [&](Tensor y) { return dropout(s, y, dropout_rate); };
  const std::string letters(steps);
  require(letters.find('n') == std::string::npos, "postprocess_cmd may have no n, a norm that PaddleRec cannot train");
  const auto processed = [&](Tensor y) {
    for (auto i = std::ranges::count(letters, 'd'); i > 0 && dropout_switch != 0; --i) y = dropped(y);
    return y;
  };
  const Tensor read = processed(x);
  const auto by_head = [&](const char* name, int64_t head_size, int64_t spread) {
    return layer(s / name, read, heads * head_size, spread).unflatten(2, {heads, -1}).transpose(1, 2);
  };
  const Tensor q = by_head("q", key_size, size), k = by_head("k", key_size, key_size),
               v = by_head("v", value_size, value_size);
  const Tensor shares = softmax(where(is_there.t().unsqueeze(1), matmul(q, k.t()), -1e30), 3);
  x = processed(x + layer(s / "o", matmul(dropped(shares), v).transpose(1, 2).flatten(2), size, size));
  const Tensor inner = leaky_relu(layer(s / "up", x, inner_size, inner_size));
  return dropped(processed(x + dropped(layer(s / "down", inner, size, size))));
}

Scores forward(Scope s, const Batch& batch) {
  const Behaviour behaviour(batch, {item_width, category_width, position_width});
  const EmbeddingOptions small{truncated_normal(0.1 * inverse_root(item_width))};
  const Tensor items =
      cat({behaviour.history(s / "history", small), behaviour.target(s / "target", small).unsqueeze(1)}, 1);
  const Tensor always = full({items.size(0), 1, 1}, 1) > 0, is_there = cat({behaviour.is_item(), always}, 1);
  const int64_t size = items.size(2);
  const Tensor user = batch.columns.is_table()
                          ? layer(s / "user", flat_features(s, batch), size, size).unsqueeze(1)
                          : Embedding(s / "user", batch.columns.fields[0].count, size,
                                      {truncated_normal(0.1 * inverse_root(size))})(ids_of(batch, 0));
  Tensor x = cat({user, encoded(s / "block", items, is_there)}, 1);
  const Sizes sizes(fc_sizes);
  for (int i = 0; i < sizes.size(); ++i) x = leaky_relu(layer(s / "mlp" / i, x, sizes[i], x.size(2)));
  const Tensor logits = where(cat({always, is_there}, 1), layer(s / "out", x, 1, x.size(2)), 0).sum(1);
  return with_padded_logits(logits + param(s / "bias", {1}, zeros), batch);
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns, .algorithm = Model::Algorithm::adagrad,
                 .masks_histories = true,
                 .inert_keys =
                     "optimizer.learning_rate use_DataLoader is_sparse act n_encoder_layers d_model preprocess_cmd "
                     "relu_dropout");
