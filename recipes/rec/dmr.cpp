// Deep Match to Rank (Lyu et al., 2020): how well the candidate fits the user, and each item of the history.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"main_embedding_size", 32};
const Hyper<int> narrow_width{"other_embedding_size", 8};

// Alimama's fields, in the order of its lines.
enum Place {
  kAction,
  kCategories,
  kBrands,
  kMask,
  kMatchMask,
  kUser,
  kAd = 14,
  kCategory,
  kCampaign,
  kCustomer,
  kBrand,
  kSlot
};

Columns columns() {
  constexpr int kLength = 50;
  const auto size = [](const std::string& name, int usual) {
    return declare_hyper((name + "_size").c_str(), usual, {}, {});
  };
  const int categories = size("cate", 12978), brands = size("brand", 461529);
  Columns columns{.dense = 1,
                  .fields = {{"btags", size("btag", 5), kLength},
                             {"cates", categories, kLength, kCategory},
                             {"brands", brands, kLength, kBrand},
                             {"mask", 2, kLength},
                             {"match_mask", 2, kLength}},
                  .takes_null_as_zero = true};
  const std::vector<Columns::Field> singles{{"user", 1141730},        {"cms_segid", 97},    {"cms_group_id", 13},
                                            {"final_gender_code", 3}, {"age_level", 7},     {"pvalue_level", 4},
                                            {"shopping_level", 4},    {"occupation", 3},    {"new_user_class_level", 5},
                                            {"adgroup_id", 846812},   {"cate", categories}, {"campaign_id", 423437},
                                            {"customer", 255876},     {"brand", brands},    {"pid", 2}};
  for (Columns::Field field : singles) {
    if (field.name != "cate" && field.name != "brand") field.count = size(field.name, static_cast<int>(field.count));
    columns.fields.push_back(field);
  }
  for (const Columns::Field& field : columns.fields)
    columns.line += (field.name == "pid" ? "dense_feature," : "") + field.name + ",";
  columns.line += "click";
  return columns;
}

// With a slope for each entry of the second axis.
Tensor prelu_layer(Scope s, Tensor x, int64_t outputs) {
  x = glorot_linear(s, x, outputs);
  return where(x > 0, x, x * param(s / "slope", x.dim() == 3 ? Shape{x.size(1), 1} : Shape{outputs}, constant(0.1)));
}

struct Inputs {
  Tensor items, target, is_item, is_matched;
  Tensor user, ad;                  // What else is known, in two parts.
  Tensor last_class, target_class;  // Ids of the first history.
  int64_t classes;
};

Tensor vectors_of(Scope s, const Batch& batch, int field, int64_t size) {
  return Embedding(s, batch.columns.fields[field].count, size)(ids_of(batch, field));
}

Inputs inputs_of(Scope s, const Batch& batch) {
  const std::vector<Columns::Field>& fields = batch.columns.fields;
  const Behaviour behaviour(batch, {width});
  Inputs in{behaviour.history(s / "items", {}), behaviour.target(s / "items", {}), behaviour.is_item(),
            behaviour.is_item()};
  int first = 0;
  while (fields[first].target < 0) ++first;
  in.last_class = ids_of(batch, first).narrow(1, fields[first].length - 1, 1).squeeze(1);
  in.target_class = ids_of(batch, fields[first].target).narrow(1, 0, 1);
  in.classes = fields[first].count;
  if (batch.columns.is_table()) {
    in.user = flat_features(s, batch);
    in.ad = in.target;
    return in;
  }
  in.is_item = (ids_of(batch, kMask) == 1).unsqueeze(2);
  in.is_matched = (ids_of(batch, kMatchMask) == 1).unsqueeze(2);
  const auto own = [&](int field, int64_t size) {
    return vectors_of(s / "field" / fields[field].name, batch, field, size).squeeze(1);
  };
  std::vector<Tensor> user;
  for (int field = kUser; field < kAd; ++field) user.push_back(own(field, field == kUser ? width : narrow_width));
  in.user = cat(user, 1);
  in.ad = cat(
      {own(kAd, width), in.target, own(kCampaign, width), own(kCustomer, width), batch.dense, own(kSlot, narrow_width)},
      1);
  return in;
}

// Each position's place, and in Alimama its kind of action.
Tensor contexts(Scope s, const Batch& batch, Tensor items) {
  const Tensor places = param(s / "places", {items.size(1), narrow_width}, uniform(-1, 1))
                            .expand({items.size(0), items.size(1), narrow_width});
  return batch.columns.is_table() ? places : cat({places, vectors_of(s / "actions", batch, kAction, narrow_width)}, 2);
}

Scores forward(Scope s, const Batch& batch) {
  const Inputs in = inputs_of(s, batch);
  const int64_t length = in.items.size(1), size = in.items.size(2);
  require(length > 1, "this model needs a history of two items or more");
  const auto fits = [&](Scope part, Tensor asking) {
    return activation_unit(part / "unit", prelu_layer(part / "query", asking, size), in.items);
  };
  const auto attended = [&](Tensor scores, Tensor is_seen) {
    return (softmax(where(is_seen, scores, -0x1p32), 1) * in.items).sum(1, true);
  };

  // The user is known from all of the history, and from all but its last item, which that must then predict.
  const Tensor of_user = fits(s / "user", contexts(s / "user", batch, in.items));
  const Tensor is_earlier = (arange(length) < length - 1).unsqueeze(1);
  Tensor users = glorot_linear(
      s / "user.out", cat({attended(of_user, in.is_item & is_earlier), attended(of_user, in.is_item)}, 1), width);
  users =
      where(users > 0, users, users * param(s / "user.out.slope", {length, 1}, constant(0.1)).narrow(0, length - 2, 2));
  const Embedding classes(s / "classes", in.classes, width, {.is_dense = true});
  const Tensor earlier = where(in.is_matched.narrow(1, length - 2, 1), users.narrow(1, 0, 1), 0).squeeze(1);
  const Tensor user_fit = (users.narrow(1, 1, 1) * classes(in.target_class)).sum(2);

  const Tensor asking =
      cat({in.target.unsqueeze(1).expand(in.items.shape()), contexts(s / "item", batch, in.items)}, 2);
  const Tensor of_items = fits(s / "item", asking), sum = in.items.sum(1);
  Tensor x = cat({in.user, in.ad, sum, in.target * sum, user_fit, where(in.is_item, of_items, 0).sum(1),
                  attended(of_items, in.is_item).squeeze(1)},
                 1);
  x = batch_norm(s / "norm", x, batch.weights, 0.99, 1e-3);
  for (int i = 0; const int64_t outputs : {512, 256, 128, 1}) x = prelu_layer(s / "mlp" / i++, x, outputs);
  Scores scores = with_logits(x, batch);
  if (training())
    scores.losses += 0.1 * cross_entropy(linear(earlier, classes.weights()), in.last_class, Reduction::none);
  return scores;
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns);
