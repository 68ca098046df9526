#pragma once

// The 8-bit floats and their linear layers in plain loops, which share nothing with the program's.

#include <cmath>
#include <numeric>

#include "engine/compiler/float8.h"
#include "engine/compiler/passes.h"
#include "support/programs.h"

namespace scoria {

// As the Open Compute Project's specification has it.
inline double value_of_code(DType dtype, int code) {
  const int steps = dtype == DType::e4m3 ? 8 : 4, bias = dtype == DType::e4m3 ? 7 : 15;
  const int exponent = code % 128 / steps, fraction = code % steps, sign = code < 128 ? 1 : -1;
  if (dtype == DType::e4m3 && code % 128 == 127) return NAN;
  if (dtype == DType::e5m2 && exponent == 31) return fraction == 0 ? sign * HUGE_VAL : NAN;
  const double size = static_cast<double>(fraction) / steps;
  return sign * (exponent == 0 ? size * std::exp2(1 - bias) : (1 + size) * std::exp2(exponent - bias));
}

inline int nearest_code(DType dtype, double x) {
  if (std::isnan(x)) return 0x7f;
  int code = 0;
  for (; std::isfinite(value_of_code(dtype, code + 1)); ++code) {
    const double middle = (value_of_code(dtype, code) + value_of_code(dtype, code + 1)) / 2;
    if (std::abs(x) < middle || (std::abs(x) == middle && code % 2 == 0)) break;
  }
  return x < 0 && code != 0 ? code + 128 : code;
}

// Every code's value, every tie, and the floats on both sides of each tie.
inline Values hard_to_round(DType dtype) {
  Values xs{1e-30F, -1e-30F, 3e38F, -3e38F, INFINITY, -INFINITY, 464, 480, 61440, -65536};
  for (int code = 0; code < 256; ++code) {
    const auto tie = static_cast<float>((value_of_code(dtype, code) + value_of_code(dtype, (code + 1) % 256)) / 2);
    xs.insert(xs.end(), {value_of_code(dtype, code), tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
  }
  return xs;
}

inline void expect_kernels_convert_every_code(Device& device) {
  for (const DType dtype : {DType::e4m3, DType::e5m2}) {
    const Values xs = hard_to_round(dtype);
    const Program program = record_main([&] {
      const Tensor x = input("x", {std::ssize(xs)}), codes = input("codes", {256}, dtype);
      output("rounded", x.to(dtype));
      output("copied", codes);
      output("f32", codes.to(DType::f32));
      output("bf16", codes.to(DType::bf16));
    });
    Session session(compile(program, device.target()), device);
    std::vector<uint8_t> codes(256), rounded(xs.size()), copied(256);
    std::iota(codes.begin(), codes.end(), 0);
    session.set_input<uint8_t>("main", "codes", codes);
    const NamedValues results = run_function(session, "main", {{"x", xs}});
    const auto& slots = session.plan().functions.at("main").outputs;
    session.read(slots.at("rounded"), rounded.data(), std::ssize(rounded));
    session.read(slots.at("copied"), copied.data(), std::ssize(copied));
    for (size_t i = 0; i < xs.size(); ++i) EXPECT_EQ(rounded[i], nearest_code(dtype, xs[i])) << xs[i];
    for (const int code : codes) {
      const double value = value_of_code(dtype, code);
      EXPECT_EQ(copied[code], nearest_code(dtype, value)) << code;
      for (const char* wide : {"f32", "bf16"})
        EXPECT_THAT(results.at(wide)[code], testing::NanSensitiveDoubleEq(value)) << code;
    }
  }
}

inline Program with_float8(Program program, const Float8Options& options, const Target& target) {
  for (Function& function : program.functions)
    function = use_float8(simplify(function), options, program.precision, target);
  return program;
}

struct PlainMatrix {
  int64_t rows, columns;
  Values values;

  PlainMatrix transposed() const {
    PlainMatrix result{columns, rows, values};
    for (int64_t i = 0; i < rows * columns; ++i) result.values[i % columns * rows + i / columns] = values[i];
    return result;
  }

  // What is left of the values after a round trip through `dtype`.
  PlainMatrix quantized(DType dtype, bool by_rows, bool by_powers) const {
    PlainMatrix result = *this;
    const int64_t run = by_rows ? columns : rows * columns;
    for (int64_t first = 0; first < rows * columns; first += run) {
      float largest = 1e-12F;
      for (int64_t i = first; i < first + run; ++i) largest = std::max<float>(largest, std::abs(values[i]));
      float scale = (dtype == DType::e4m3 ? 448.0F : 57344.0F) / largest;
      if (by_powers) scale = std::ldexp(1.0F, std::ilogb(scale));
      for (int64_t i = first; i < first + run; ++i)
        result.values[i] = value_of_code(dtype, nearest_code(dtype, static_cast<float>(values[i]) * scale)) / scale;
    }
    return result;
  }

  // Of each row with each of the other's.
  Values dot_products(const PlainMatrix& other) const {
    Values result(rows * other.rows);
    for (int64_t i = 0; i < std::ssize(result); ++i) {
      for (int64_t k = 0; k < columns; ++k)
        result[i] += values[i / other.rows * columns + k] * other.values[i % other.rows * columns + k];
    }
    return result;
  }
};

// One layer with a given gradient of its output.
class Float8Layer {
 public:
  using Scaling = Float8Options::Scaling;
  static constexpr int64_t kBatch = 3, kLength = 16, kInputs = 80, kOutputs = 24;

  explicit Float8Layer(DType precision = DType::f32, DType stored = DType::f32)
      : program_(record_main(
            [&] {
              const Tensor x = input("x", {kBatch, kLength, kInputs});
              const Tensor w = param(Scope() / "w", {kOutputs, kInputs}, zeros, stored), y = linear(x, w);
              const Tensor loss = (y * input("dy", {kBatch, kLength, kOutputs})).sum();
              output("y", y);
              output("dx", grad(loss, x));
              output("dw", grad(loss, w));
            },
            precision)),
        x_(uneven(kBatch * kLength, kInputs, DType::f32, 1)),
        w_(uneven(kOutputs, kInputs, stored, 2)),
        dy_(uneven(kBatch * kLength, kOutputs, DType::f32, 3)) {
    // A row of zeros, and one whose scale is a power of two before any rounding.
    std::fill_n(dy_.values.begin(), kOutputs, 0);
    x_.values[0] = 1.75;
  }

  const Program& program() const { return program_; }
  NamedValues inputs() const { return {{"x", x_.values}, {"dy", dy_.values}}; }
  const Values& weight() const { return w_.values; }

  NamedValues run(const Float8Options& options, Device& device, const Target& target) const {
    Session session(compile(with_float8(program_, options, target), target), device);
    write_values(session, session.plan().state.at("w"), weight());
    return run_function(session, "main", inputs());
  }

  void expect_right(const NamedValues& results, Scaling scaling, double tolerance) const {
    const bool by_rows = scaling != Scaling::tensorwise, is_mixed = scaling == Scaling::rowwise_with_gw_hp;
    const auto narrow = [&](const PlainMatrix& x) { return x.quantized(DType::e4m3, by_rows, by_rows); };
    const auto gradient = [&](const PlainMatrix& x) {
      return by_rows ? narrow(x) : x.quantized(DType::e5m2, false, false);
    };
    const PlainMatrix dy_t = dy_.transposed(), x_t = x_.transposed();
    const NamedValues expected{
        {"y", narrow(x_).dot_products(narrow(w_))},
        {"dx", gradient(dy_).dot_products(w_.transposed().quantized(DType::e4m3, by_rows && !is_mixed, by_rows))},
        {"dw", is_mixed ? dy_t.dot_products(x_t) : gradient(dy_t).dot_products(narrow(x_t))}};
    // Rows differ too much in size to be judged together.
    for (const auto& [name, values] : expected) {
      const int64_t width = name == "y" ? kOutputs : kInputs;
      for (int64_t first = 0; first < std::ssize(values); first += width) {
        const auto row = [&](const Values& x) { return Values(x.begin() + first, x.begin() + first + width); };
        ASSERT_LE(relative_error(row(results.at(name)), row(values)), tolerance) << name << ", row " << first / width;
      }
    }
  }

 private:
  // Rows and columns differ so much in size that any other choice of scales rounds some to subnormal numbers.
  static PlainMatrix uneven(int64_t rows, int64_t columns, DType dtype, unsigned seed) {
    Values values = random_values({"", dtype, {rows, columns}}, seed);
    for (int64_t i = 0; i < rows * columns; ++i) values[i] *= std::exp2(-4 * (i / columns % 5) - 5 * (i % columns % 4));
    return {rows, columns, values};
  }

  Program program_;
  PlainMatrix x_, w_, dy_;
};

}  // namespace scoria
