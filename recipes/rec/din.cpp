// DIN (Zhou et al., 2018): the candidate attends to the history. As in PaddleRec, each use of an id has its own table.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> item_width{"item_emb_size", 64};
const Hyper<int> category_width{"cat_emb_size", 64};

Columns columns() {
  const int items = declare_hyper("item_count", 63001, {}, {}), categories = declare_hyper("cat_count", 801, {}, {});
  const int length = declare_hyper("max_len", 512, {}, {});
  return {.fields = {{"history", items, length, 2},
                     {"cate", categories, length, 3},
                     {"target", items},
                     {"target_cate", categories}},
          .line = "history;cate;target;target_cate;click"};
}

Scores forward(Scope s, const Batch& batch) {
  const Behaviour behaviour(batch, {item_width, category_width});
  const Tensor items = behaviour.history(s / "history"), target = behaviour.target(s / "target");
  const Tensor fits = activation_unit(s / "attention", items, behaviour.target(s / "query").unsqueeze(1));
  const Tensor shares = softmax(where(behaviour.is_item(), fits * inverse_root(items.size(2)), -1e9), 1);
  const Tensor interest = glorot_linear(s / "interest", (shares * items).sum(1), items.size(2));
  const Tensor logits = small_perceptron(s / "top", behaviour.with_context(s, cat({interest, target}, 1)));
  return with_logits(logits + behaviour.target_bias(s / "item_bias"), batch);
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns, .algorithm = Model::Algorithm::sgd, .masks_histories = true,
                 .inert_keys = "use_DataLoader is_sparse act");
