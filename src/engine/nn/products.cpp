// einsum, and matmul's other names.
#include <scoria/functions.h>

#include <algorithm>

#include "base/text.h"
#include "engine/graph/build.h"

namespace scoria {
namespace {

// A tensor with a letter for each axis. The axes of "..." are digits, which count back from '7'.
struct Labelled {
  Tensor x;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int axis(char label) const { return static_cast<int>(labels.find(label)); }
  Tensor in_order(const std::string& order) const {
    Axes axes;
    for (const char label : order) axes.push_back(axis(label));
    return x.permute(axes);
  }
  void sum_all_but(const std::string& kept) {
    for (const char label : std::string(labels)) {
      if (kept.find(label) != std::string::npos) continue;
      x = x.sum(axis(label));
      std::erase(labels, label);
    }
  }
};

std::string with_dots_named(std::string term, int64_t count) {
  constexpr std::string_view kDigits = "01234567";
  const size_t dots = term.find("...");
  return dots == std::string::npos || count < 0 ? term : term.replace(dots, 3, kDigits.substr(kDigits.size() - count));
}

Labelled labelled(Tensor x, const std::string& term) {
  Labelled result{x, with_dots_named(term, x.dim() + 3 - std::ssize(term))};
  if (std::ssize(result.labels) != x.dim() || result.has('.'))
    reject("einsum: '{}' does not name the axes of {}", term, to_string(dims_of(x)));
  for (const char label : term) {
    while (std::ranges::count(result.labels, label) > 1) {
      const size_t second = result.labels.rfind(label);
      const int first = result.axis(label);
      require(result.x.size(first) == result.x.size(static_cast<int>(second)),
              "einsum: a repeated letter needs axes of one size");
      result.x = diagonal(result.x, first, static_cast<int>(second));
      result.labels.erase(second, 1).erase(first, 1) += label;
    }
  }
  return result;
}

// `later` has the labels that are needed afterwards.
Labelled product_of(Labelled a, Labelled b, const std::string& later) {
  a.sum_all_but(later + b.labels);
  b.sum_all_but(later + a.labels);
  std::string batch, rows, inner, columns;
  Shape of_a = a.x.shape(), of_b = b.x.shape();
  for (const char label : a.labels) {
    (!b.has(label) ? rows : later.find(label) != std::string::npos ? batch : inner) += label;
    if (!b.has(label)) continue;
    int64_t &left = of_a[a.axis(label)], &right = of_b[b.axis(label)];
    if (left != right && left != 1 && right != 1)
      reject("einsum: '{}' is {} in one operand, and {} in another",
             std::isdigit(label) != 0 ? "..." : std::string(1, label), left, right);
    left = right = std::max(left, right);
  }
  std::ranges::copy_if(b.labels, std::back_inserter(columns), [&](char label) { return !a.has(label); });
  a.x = a.x.expand(of_a);
  b.x = b.x.expand(of_b);
  Tensor left = a.in_order(batch + rows + inner), right = b.in_order(batch + inner + columns);
  if (!inner.empty()) return {contract(left, right, std::ssize(batch), std::ssize(inner)), batch + rows + columns};
  for (size_t i = 0; i < columns.size(); ++i) left = left.unsqueeze(-1);
  for (size_t i = 0; i < rows.size(); ++i) right = right.unsqueeze(static_cast<int>(batch.size()));
  return {left * right, batch + rows + columns};
}

}  // namespace

Tensor einsum(const char* equation, const std::vector<Tensor>& operands, Site site) {
  const At at(site);
  const std::string text = replace_all(equation, " ", "");
  const size_t arrow = text.find("->");
  const std::vector<std::string> terms = split(text.substr(0, arrow), ',');
  if (terms.size() != operands.size() || terms.empty())
    reject("einsum: '{}' has {} operands, not {}", equation, terms.size(), operands.size());
  std::vector<Labelled> parts;
  std::string all, wanted;
  int64_t dots = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    parts.push_back(labelled(operands[i], terms[i]));
    dots = std::max(dots, std::ranges::count_if(parts[i].labels, [](char label) { return std::isdigit(label) != 0; }));
    all += terms[i];
  }
  // Without an arrow, the result has the letters that occur once, in the alphabet's order.
  std::ranges::copy_if(all, std::back_inserter(wanted),
                       [&](char label) { return std::ranges::count(all, label) == 1; });
  std::ranges::sort(wanted);
  wanted = with_dots_named(arrow == std::string::npos ? "..." + wanted : text.substr(arrow + 2), dots);
  Labelled result = parts[0];
  for (size_t i = 1; i < parts.size(); ++i) {
    std::string later = wanted;
    for (size_t j = i + 1; j < parts.size(); ++j) later += parts[j].labels;
    result = product_of(result, parts[i], later);
  }
  result.sum_all_but(wanted);
  if (!std::ranges::is_permutation(wanted, result.labels))
    reject("einsum: the result of '{}' must name axes of the operands, each once", equation);
  return result.in_order(wanted);
}

Tensor mm(Tensor x, Tensor other, Site site) { return matmul(x, other, site); }
Tensor bmm(Tensor x, Tensor other, Site site) { return matmul(x, other, site); }

Tensor dot(Tensor x, Tensor other, Site site) {
  const At at(site);
  require(x.dim() == 1 && dims_of(x) == dims_of(other), "dot: both must be vectors of one length");
  return (x * other).sum();
}

Tensor outer(Tensor x, Tensor other, Site site) {
  const At at(site);
  require(x.dim() == 1 && other.dim() == 1, "outer: both must be vectors");
  return x.unsqueeze(1) * other;
}

Tensor addmm(Tensor x, Tensor a, Tensor b, double beta, double alpha, Site site) {
  const At at(site);
  return beta == 0 ? alpha * matmul(a, b) : beta * x + alpha * matmul(a, b);
}

Tensor baddbmm(Tensor x, Tensor a, Tensor b, double beta, double alpha, Site site) {
  return addmm(x, a, b, beta, alpha, site);
}

}  // namespace scoria
