// DIEN (Zhou et al., 2019) as PaddleRec has it: a plain GRU over the attended history, and two more for a second loss.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> item_width{"item_emb_size", 64};
const Hyper<int> category_width{"cat_emb_size", 64};
const Hyper<double> auxiliary_weight{"aux_weight", 1.0};

Columns columns() {
  const int items = declare_hyper("item_count", 63001, {}, {}), categories = declare_hyper("cat_count", 801, {}, {});
  const int length = declare_hyper("max_len", 512, {}, {});
  return {.fields = {{"history", items, length, 2},
                     {"cate", categories, length, 3},
                     {"target", items},
                     {"target_cate", categories}},
          .line = "history;cate;target;target_cate;click"};
}

// PaddleRec minimizes the log of both probabilities, where the paper raises that of the true next item.
Tensor auxiliary_losses(Scope s, Tensor items, Tensor negatives, Tensor is_item) {
  const int64_t steps = items.size(1) - 1;
  const Tensor states =
      gru(s / 1, gru(s / 0, items, items.size(2), is_item), items.size(2), is_item).narrow(1, 0, steps);
  const auto fit = [&](Tensor next) { return (states * next.narrow(1, 1, steps)).sum(2, true); };
  const Tensor terms = log(1e-8 + sigmoid(fit(items))) + log(1e-8 + sigmoid(clamp(fit(negatives), -15, 15)));
  return where(is_item.narrow(1, 0, steps), terms, 0).sum({1, 2});
}

Scores forward(Scope s, const Batch& batch) {
  const Behaviour behaviour(batch, {item_width, category_width});
  const EmbeddingOptions padded{{Init::Kind::custom}, /*pads=*/true};
  const Tensor items = behaviour.history(s / "history", padded), is_item = behaviour.is_item();
  const Tensor fits = activation_unit(s / "attention", items, behaviour.target(s / "query", padded).unsqueeze(1));
  const Tensor shares = softmax(where(is_item, fits * inverse_root(items.size(2)), -1e9), 1);
  const Tensor interest =
      gru(s / "evolution", shares * items, items.size(2), is_item).narrow(1, items.size(1) - 1, 1).squeeze(1);
  const Tensor joined = behaviour.with_context(s, cat({interest, behaviour.target(s / "target", padded)}, 1));
  Scores scores = with_logits(small_perceptron(s / "top", joined) + behaviour.target_bias(s / "item_bias"), batch);
  if (training() && items.size(1) > 1 && auxiliary_weight != 0)
    scores.losses += auxiliary_weight *
                     auxiliary_losses(s / "extraction", items, behaviour.negatives(s / "negatives", padded), is_item);
  return scores;
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns, .algorithm = Model::Algorithm::sgd, .masks_histories = true,
                 .inert_keys = "use_DataLoader is_sparse act");
