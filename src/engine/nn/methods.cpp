// The functions as methods.
#include <scoria/functions.h>

namespace scoria {

Tensor Tensor::abs(Site site) const { return scoria::abs(*this, site); }
Tensor Tensor::sign(Site site) const { return scoria::sign(*this, site); }
Tensor Tensor::floor(Site site) const { return scoria::floor(*this, site); }
Tensor Tensor::square(Site site) const { return scoria::square(*this, site); }
Tensor Tensor::sqrt(Site site) const { return scoria::sqrt(*this, site); }
Tensor Tensor::rsqrt(Site site) const { return scoria::rsqrt(*this, site); }
Tensor Tensor::exp(Site site) const { return scoria::exp(*this, site); }
Tensor Tensor::log(Site site) const { return scoria::log(*this, site); }
Tensor Tensor::sin(Site site) const { return scoria::sin(*this, site); }
Tensor Tensor::cos(Site site) const { return scoria::cos(*this, site); }
Tensor Tensor::tanh(Site site) const { return scoria::tanh(*this, site); }
Tensor Tensor::sigmoid(Site site) const { return scoria::sigmoid(*this, site); }
Tensor Tensor::erf(Site site) const { return scoria::erf(*this, site); }
Tensor Tensor::relu(Site site) const { return scoria::relu(*this, site); }
Tensor Tensor::silu(Site site) const { return scoria::silu(*this, site); }
Tensor Tensor::gelu(Site site) const { return scoria::gelu(*this, site); }
Tensor Tensor::neg(Site site) const { return scoria::neg(*this, site); }
Tensor Tensor::reciprocal(Site site) const { return scoria::reciprocal(*this, site); }
Tensor Tensor::ceil(Site site) const { return scoria::ceil(*this, site); }
Tensor Tensor::trunc(Site site) const { return scoria::trunc(*this, site); }
Tensor Tensor::round(Site site) const { return scoria::round(*this, site); }
Tensor Tensor::exp2(Site site) const { return scoria::exp2(*this, site); }
Tensor Tensor::expm1(Site site) const { return scoria::expm1(*this, site); }
Tensor Tensor::log1p(Site site) const { return scoria::log1p(*this, site); }
Tensor Tensor::log2(Site site) const { return scoria::log2(*this, site); }
Tensor Tensor::log10(Site site) const { return scoria::log10(*this, site); }
Tensor Tensor::tan(Site site) const { return scoria::tan(*this, site); }
Tensor Tensor::softplus(Site site) const { return scoria::softplus(*this, site); }
Tensor Tensor::logsigmoid(Site site) const { return scoria::logsigmoid(*this, site); }
Tensor Tensor::mish(Site site) const { return scoria::mish(*this, site); }
Tensor Tensor::gelu_tanh(Site site) const { return scoria::gelu_tanh(*this, site); }
Tensor Tensor::leaky_relu(double slope, Site site) const { return scoria::leaky_relu(*this, slope, site); }
Tensor Tensor::elu(double alpha, Site site) const { return scoria::elu(*this, alpha, site); }
Tensor Tensor::isnan(Site site) const { return scoria::isnan(*this, site); }
Tensor Tensor::isinf(Site site) const { return scoria::isinf(*this, site); }
Tensor Tensor::isfinite(Site site) const { return scoria::isfinite(*this, site); }
Tensor Tensor::logical_not(Site site) const { return scoria::logical_not(*this, site); }
Tensor Tensor::nan_to_num(double nan, Site site) const { return scoria::nan_to_num(*this, nan, site); }
Tensor Tensor::pow(const Operand& other) const { return scoria::pow(*this, other); }
Tensor Tensor::maximum(const Operand& other) const { return scoria::maximum(*this, other); }
Tensor Tensor::minimum(const Operand& other) const { return scoria::minimum(*this, other); }
Tensor Tensor::floor_divide(const Operand& other) const { return scoria::floor_divide(*this, other); }
Tensor Tensor::remainder(const Operand& other) const { return scoria::remainder(*this, other); }
Tensor Tensor::add(const Operand& other) const { return scoria::add(*this, other); }
Tensor Tensor::sub(const Operand& other) const { return scoria::sub(*this, other); }
Tensor Tensor::mul(const Operand& other) const { return scoria::mul(*this, other); }
Tensor Tensor::div(const Operand& other) const { return scoria::div(*this, other); }
Tensor Tensor::eq(const Operand& other) const { return scoria::eq(*this, other); }
Tensor Tensor::ne(const Operand& other) const { return scoria::ne(*this, other); }
Tensor Tensor::lt(const Operand& other) const { return scoria::lt(*this, other); }
Tensor Tensor::le(const Operand& other) const { return scoria::le(*this, other); }
Tensor Tensor::gt(const Operand& other) const { return scoria::gt(*this, other); }
Tensor Tensor::ge(const Operand& other) const { return scoria::ge(*this, other); }
Tensor Tensor::fmod(const Operand& other) const { return scoria::fmod(*this, other); }
Tensor Tensor::clamp_min(const Operand& other) const { return scoria::clamp_min(*this, other); }
Tensor Tensor::clamp_max(const Operand& other) const { return scoria::clamp_max(*this, other); }
Tensor Tensor::clamp(const Operand& low, const Operand& high) const { return scoria::clamp(*this, low, high); }
Tensor Tensor::lerp(Tensor end, const Operand& weight) const { return scoria::lerp(*this, end, weight); }
Tensor Tensor::logaddexp(Tensor other, Site site) const { return scoria::logaddexp(*this, other, site); }
Tensor Tensor::logical_and(Tensor other, Site site) const { return scoria::logical_and(*this, other, site); }
Tensor Tensor::logical_or(Tensor other, Site site) const { return scoria::logical_or(*this, other, site); }
Tensor Tensor::logical_xor(Tensor other, Site site) const { return scoria::logical_xor(*this, other, site); }
Tensor Tensor::masked_fill(Tensor mask, const Operand& value) const { return scoria::masked_fill(*this, mask, value); }
Tensor Tensor::addcmul(Tensor a, Tensor b, double value, Site site) const {
  return scoria::addcmul(*this, a, b, value, site);
}
Tensor Tensor::addcdiv(Tensor a, Tensor b, double value, Site site) const {
  return scoria::addcdiv(*this, a, b, value, site);
}
Tensor Tensor::max(Site site) const { return scoria::max(*this, site); }
Tensor Tensor::min(Site site) const { return scoria::min(*this, site); }
Tensor::Selected Tensor::max(int axis, bool keepdim, Site site) const {
  return scoria::max(*this, axis, keepdim, site);
}
Tensor::Selected Tensor::min(int axis, bool keepdim, Site site) const {
  return scoria::min(*this, axis, keepdim, site);
}
Tensor Tensor::argmin(int axis, bool keepdim, Site site) const { return scoria::argmin(*this, axis, keepdim, site); }
Tensor Tensor::any(const Axes& axes, bool keepdim, Site site) const { return scoria::any(*this, axes, keepdim, site); }
Tensor Tensor::all(const Axes& axes, bool keepdim, Site site) const { return scoria::all(*this, axes, keepdim, site); }
Tensor Tensor::prod(int axis, bool keepdim, Site site) const { return scoria::prod(*this, axis, keepdim, site); }
Tensor Tensor::var(const Axes& axes, bool unbiased, bool keepdim, Site site) const {
  return scoria::var(*this, axes, unbiased, keepdim, site);
}
Tensor Tensor::norm(const Axes& axes, bool keepdim, Site site) const {
  return scoria::norm(*this, axes, keepdim, site);
}
Tensor Tensor::logsumexp(int axis, bool keepdim, Site site) const {
  return scoria::logsumexp(*this, axis, keepdim, site);
}
Tensor Tensor::softmax(int axis, Site site) const { return scoria::softmax(*this, axis, site); }
Tensor Tensor::log_softmax(int axis, Site site) const { return scoria::log_softmax(*this, axis, site); }
Tensor Tensor::normalize(int axis, double epsilon, Site site) const {
  return scoria::normalize(*this, axis, epsilon, site);
}
Tensor Tensor::cumsum(int axis, Site site) const { return scoria::cumsum(*this, axis, site); }
Tensor Tensor::cumprod(int axis, Site site) const { return scoria::cumprod(*this, axis, site); }
Tensor::Selected Tensor::cummax(int axis, Site site) const { return scoria::cummax(*this, axis, site); }
Tensor::Selected Tensor::cummin(int axis, Site site) const { return scoria::cummin(*this, axis, site); }
Tensor Tensor::logcumsumexp(int axis, Site site) const { return scoria::logcumsumexp(*this, axis, site); }
Tensor Tensor::argsort(int axis, bool descending, Site site) const {
  return scoria::argsort(*this, axis, descending, site);
}
Tensor::Selected Tensor::sort(int axis, bool descending, Site site) const {
  return scoria::sort(*this, axis, descending, site);
}
Tensor::Selected Tensor::topk(int64_t k, int axis, bool largest, Site site) const {
  return scoria::topk(*this, k, axis, largest, site);
}
Tensor::Pieces<2> Tensor::chunk(int count, int axis, Site site) const {
  return scoria::chunk(*this, count, axis, site);
}
Tensor::Pieces<2> Tensor::split(int64_t size, int axis, Site site) const {
  return scoria::split(*this, size, axis, site);
}
Tensor::Pieces<2> Tensor::split_with_sizes(const std::vector<int64_t>& sizes, int axis, Site site) const {
  return scoria::split_with_sizes(*this, sizes, axis, site);
}
Tensor::Pieces<2> Tensor::unbind(int axis, Site site) const { return scoria::unbind(*this, axis, site); }
Tensor Tensor::slice(int axis, int64_t start, int64_t end, int64_t step, Site site) const {
  return scoria::slice(*this, axis, start, end, step, site);
}
Tensor Tensor::movedim(int from, int to, Site site) const { return scoria::movedim(*this, from, to, site); }
Tensor Tensor::flip(const Axes& axes, Site site) const { return scoria::flip(*this, axes, site); }
Tensor Tensor::roll(int64_t shift, int axis, Site site) const { return scoria::roll(*this, shift, axis, site); }
Tensor Tensor::tile(const Shape& counts, Site site) const { return scoria::tile(*this, counts, site); }
Tensor Tensor::repeat_interleave(int64_t count, int axis, Site site) const {
  return scoria::repeat_interleave(*this, count, axis, site);
}
Tensor Tensor::tril(int64_t offset, Site site) const { return scoria::tril(*this, offset, site); }
Tensor Tensor::triu(int64_t offset, Site site) const { return scoria::triu(*this, offset, site); }
Tensor Tensor::diagonal(int first, int second, Site site) const { return scoria::diagonal(*this, first, second, site); }
Tensor Tensor::diag_embed(Site site) const { return scoria::diag_embed(*this, site); }
Tensor Tensor::gather(int axis, Tensor index, Site site) const { return scoria::gather(*this, axis, index, site); }
Tensor Tensor::index_select(int axis, Tensor index, Site site) const {
  return scoria::index_select(*this, axis, index, site);
}
Tensor Tensor::take_along_dim(Tensor index, int axis, Site site) const {
  return scoria::take_along_dim(*this, index, axis, site);
}
Tensor Tensor::index_add(int axis, Tensor index, Tensor source, Site site) const {
  return scoria::index_add(*this, axis, index, source, site);
}
Tensor Tensor::index_copy(int axis, Tensor index, Tensor source, Site site) const {
  return scoria::index_copy(*this, axis, index, source, site);
}
Tensor Tensor::scatter(int axis, Tensor index, const Operand& source) const {
  return scoria::scatter(*this, axis, index, source);
}
Tensor Tensor::scatter_add(int axis, Tensor index, Tensor source, Site site) const {
  return scoria::scatter_add(*this, axis, index, source, site);
}
Tensor Tensor::bincount(int64_t length, Site site) const { return scoria::bincount(*this, length, site); }
Tensor Tensor::matmul(Tensor other, Site site) const { return scoria::matmul(*this, other, site); }
Tensor Tensor::mm(Tensor other, Site site) const { return scoria::mm(*this, other, site); }
Tensor Tensor::bmm(Tensor other, Site site) const { return scoria::bmm(*this, other, site); }
Tensor Tensor::dot(Tensor other, Site site) const { return scoria::dot(*this, other, site); }
Tensor Tensor::outer(Tensor other, Site site) const { return scoria::outer(*this, other, site); }
Tensor Tensor::addmm(Tensor a, Tensor b, double beta, double alpha, Site site) const {
  return scoria::addmm(*this, a, b, beta, alpha, site);
}
Tensor Tensor::baddbmm(Tensor a, Tensor b, double beta, double alpha, Site site) const {
  return scoria::baddbmm(*this, a, b, beta, alpha, site);
}
Tensor Tensor::where(Tensor condition, const Operand& otherwise) const {
  return scoria::where(condition, {*this, otherwise.number.site}, otherwise);
}

}  // namespace scoria
