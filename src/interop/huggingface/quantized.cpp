#include "interop/huggingface/quantized.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "report/escape.h"

namespace scoria::huggingface {
namespace {

using Coded = std::shared_ptr<const StoredTensors>;

void require_shape(const StoredTensors& coded, const std::string& name, const Dims& shape) {
  if (coded.shape_of(name) != shape)
    refuse("'{}' is {}, but its weights need {}", one_line(name), to_string(coded.shape_of(name)), to_string(shape));
}

std::vector<float> floats_of(const StoredTensors& coded, const std::string& name, const Dims& start,
                             const Dims& shape) {
  std::vector<float> values(product(shape));
  const std::string bytes = coded.read({name, DType::f32, shape}, start);
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// Each block of a matrix has a scale. Those at its far edges may be short.
void decode_fp8(const Coded& coded, const std::string& name, std::array<int64_t, 2> block, StoredTensors& tensors) {
  const std::string of_scales = name + "_scale_inv";
  Dims grid = coded->shape_of(name);
  const size_t row = grid.size() - 2, column = grid.size() - 1;
  if (grid.size() != 2 && grid.size() != 3) refuse("'{}' has scales, but is no matrix", one_line(name));
  for (const size_t axis : {row, column}) grid[axis] = ceil_div(grid[axis], block.at(axis - row));
  require_shape(*coded, of_scales, grid);
  tensors.decode_as(name, coded->shape_of(name), {name, of_scales}, [=](const Dims& start, const Dims& shape) {
    Dims first = start, of_matrix = shape;
    for (const size_t axis : {row, column}) std::tie(first[axis], of_matrix[axis]) = std::pair(0, grid[axis]);
    const std::vector<float> scales = floats_of(*coded, of_scales, first, of_matrix);
    std::vector<float> values = floats_of(*coded, name, start, shape);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] *= scales[(start[row] + i / shape[column]) / block[0] * grid[column] +
                          (start[column] + i % shape[column]) / block[1]];
    return values;
  });
}

// MXFP4 (Open Compute Project, 2023). The blocks are [experts, outputs, inputs / 32, 16], with the earlier input in a
// byte's low half, and each has a power of two. The weights are [experts, inputs, outputs].
void decode_mxfp4(const Coded& coded, const std::string& name, StoredTensors& tensors) {
  constexpr int64_t kBlock = 32, kBias = 127;
  static constexpr std::array kSizes{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  const std::string of_blocks = name + "_blocks", of_scales = name + "_scales";
  Dims grid = coded->shape_of(of_blocks);
  grid.resize(3, 1);
  require_shape(*coded, of_blocks, {grid[0], grid[1], grid[2], kBlock / 2});
  require_shape(*coded, of_scales, grid);
  const int64_t inputs = grid[2] * kBlock;
  tensors.decode_as(
      name, {grid[0], inputs, grid[1]}, {of_blocks, of_scales}, [=](const Dims& start, const Dims& shape) {
        const std::string codes =
            coded->read({of_blocks, kRawByte, {1, shape[2], grid[2], kBlock / 2}}, {start[0], start[2], 0, 0});
        const std::string powers = coded->read({of_scales, kRawByte, {1, shape[2], grid[2]}}, {start[0], start[2], 0});
        std::vector<float> values(product(shape));
        for (int64_t i = 0; i < std::ssize(values); ++i) {
          const int64_t place = i % shape[2] * inputs + start[1] + i / shape[2];
          const int code = static_cast<uint8_t>(codes[place / 2]) >> (place % 2 * 4) & 15;
          values[i] = std::ldexp((code < 8 ? 1.0F : -1.0F) * kSizes.at(code % 8),
                                 static_cast<int>(static_cast<uint8_t>(powers[place / kBlock]) - kBias));
        }
        return values;
      });
}

}  // namespace

void decode_quantized(const Architecture& model, const Coded& coded, StoredTensors& tensors) {
  for (const std::string& name : coded->names()) {
    if (name.ends_with("_proj_blocks")) decode_mxfp4(coded, name.substr(0, name.rfind('_')), tensors);
    // Also refuses 8-bit weights whose scales are missing.
    if (coded->type_of(name).starts_with("F8")) decode_fp8(coded, name, model.fp8_block, tensors);
  }
}

}  // namespace scoria::huggingface
