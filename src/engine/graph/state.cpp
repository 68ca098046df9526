#include <fnmatch.h>

#include <sstream>

#include "engine/graph/build.h"

namespace scoria {
namespace {

Recorder& recorder() { return Recorder::current(); }

int declare(Scope name, const Shape& shape, Init init, DType dtype, StateKind kind, int owner = -1) {
  return recorder().declare({{name.name(), dtype, to_dims(shape)}, kind, owner}, init);
}

bool matches(const char* patterns, const char* name) {
  std::istringstream alternatives(patterns);
  for (std::string pattern; std::getline(alternatives, pattern, '|');) {
    if (::fnmatch(pattern.c_str(), name, 0) == 0) return true;
  }
  return false;
}

}  // namespace

Scope Scope::operator/(const char* part) const {
  Scope inner = *this;
  inner.name_ = recorder().intern(name_ == 0 ? part : fmt::format("{}.{}", name(), part));
  return inner;
}

Scope Scope::operator/(int index) const {
  Scope inner = *this / std::to_string(index).c_str();
  inner.index_ = index;
  return inner;
}

const char* Scope::name() const { return recorder().interned(name_).c_str(); }
Blocks Scope::blocks(int count) const { return {*this, count}; }
Blocks Scope::blocks(const char* part, int count) const { return {*this / part, count}; }

Blocks::Iterator Blocks::begin() const {
  recorder().origin().block = count_ > 0 ? 0 : kAfterBlocks;
  return {parent_, 0, count_};
}

void Blocks::Iterator::operator++() { recorder().origin().block = ++index < count ? index : kAfterBlocks; }

Tensor Init::operator()(const Shape& shape, DType dtype, Site site) const {
  const At at(site);
  if (kind != Kind::constant)
    reject("only a constant can be called; draw with rand(name, shape) or randn(name, shape)");
  return full(shape, a).to(dtype);
}

Tensor param(Scope name, const Shape& shape, Init init, DType dtype, Site site) {
  const At at(site);
  if (!is_float(dtype)) reject("the parameter '{}' must have a float type", name.name());
  // Products would round a matrix to that anyway, and no small updates have to add up in a frozen one.
  const RecordingOptions& options = recorder().options();
  if (options.precision == DType::bf16 && options.adapters.freezes(name.name()) && to_dims(shape).size() > 1)
    dtype = DType::bf16;
  return recorder().read_parameter(declare(name, shape, init, dtype, StateKind::parameter));
}

Tensor state(Scope name, const Shape& shape, Init init, DType dtype, Site site) {
  const At at(site);
  return recorder().read(declare(name, shape, init, dtype, StateKind::saved));
}

Tensor cache(Scope name, const Shape& shape, DType dtype, Site site) {
  const At at(site);
  return recorder().read(declare(name, shape, zeros, dtype, StateKind::temporary));
}

Tensor assign(Tensor target, Tensor value, Site site) {
  const At at(site);
  return recorder().assign(target, value);
}

void cut_along(Scope parameter, int axis, Site site) {
  const At at(site);
  StateInfo& state = recorder().parameter_named(parameter.name());
  const int rank = static_cast<int>(state.shape.size());
  if (axis < -rank || axis >= rank)
    reject("cut_along: '{}' is {}, which has no axis {}", state.name, to_string(state.shape), axis);
  state.tensor_axis = (axis + rank) % rank;
}

void keep_whole(Scope parameter, Site site) {
  const At at(site);
  recorder().parameter_named(parameter.name()).tensor_axis = kWhole;
}

void report(const char* name, Tensor value, Site site) {
  const At at(site);
  if (value.numel() != 1) reject("report: '{}' is {}, but must be one number", name, to_string(dims_of(value)));
  recorder().output(std::string(kReportPrefix) + name, value.to(DType::f32).reshape({}));
}

Tensor sample_starts(Tensor tokens, Site site) {
  const At at(site);
  if (!recorder().options().packs_samples) return {};
  return recorder().input("starts", dims_of(tokens), DType::i32, {AxisRole::batch, AxisRole::position}) > 0;
}

bool training() { return recorder().training(); }
int64_t context_length() { return recorder().options().context_length; }
DType compute_type() {
  const RecordingOptions& options = recorder().options();
  return options.precision == DType::f16 && options.stores_wide_in_f16 ? DType::f32 : options.precision;
}
bool small_run() { return recorder().options().small_run; }

const char* Param::name() const {
  return recorder().interned(recorder().intern(recorder().program().state[state_].name)).c_str();
}
Shape Param::shape() const { return to_shape(recorder().program().state[state_].shape); }
Tensor Param::value() const { return recorder().read(state_); }

bool Param::is_sparse() const {
  return gradient_.defined() ? ids_.defined() : recorder().program().state[state_].is_sparse;
}

Tensor Param::grad(Site site) const {
  const At at(site);
  if (!gradient_.defined()) reject("'{}' has no gradient here", name());
  return is_sparse() ? scatter({.table = state_}, ids_, gradient_, to_dims(shape())) : gradient_;
}

// An id's first occurrence gathers the gradients of all.
Param::Rows Param::sparse_grad(Site site) const {
  const At at(site);
  if (!is_sparse()) reject("'{}' has a dense gradient; declare its embedding with {{.sparse = true}}", name());
  const Tensor first = where((ids_ >= 0) & (ids_ < shape()[0]), first_occurrence(ids_), -1);
  return {where(first == arange(ids_.numel()), ids_, -1), scatter({}, first, gradient_, dims_of(gradient_))};
}

Tensor Param::state(const char* part, Init init, DType dtype, Site site) const {
  const At at(site);
  return recorder().read(declare(Scope() / name() / part, shape(), init, dtype, StateKind::saved, state_));
}

Tensor Param::state(const char* part, const Shape& extents, Init init, Site site) const {
  const At at(site);
  return recorder().read(declare(Scope() / name() / part, extents, init, DType::f32, StateKind::saved, state_));
}

Params Params::matching(const char* pattern) const {
  std::vector<Param> chosen;
  for (const Param p : *this) {
    if (!matches(pattern, p.name())) continue;
    chosen.push_back(p);
    recorder().matched_params().insert(p.name());
  }
  return recorder().make_params(std::move(chosen));
}

Params Params::rest() const {
  std::vector<Param> chosen;
  for (const Param p : *this) {
    if (!recorder().matched_params().contains(p.name())) chosen.push_back(p);
  }
  return recorder().make_params(std::move(chosen));
}

const Param* Params::begin() const { return recorder().params(list_).data(); }
const Param* Params::end() const { return begin() + recorder().params(list_).size(); }

Params gradients(Tensor loss, Site site) {
  const At at(site);
  recorder().matched_params().clear();
  return recorder().make_params(recorder().parameter_gradients(recorder().with_added_losses(loss)));
}

}  // namespace scoria
