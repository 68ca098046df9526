// Winograd's F(2 × 2, 3 × 3), as in Lavin and Gray (2016). A tile of 2 × 2 results is  Aᵀ [(G w Gᵀ) ⊙ (Bᵀ x B)] A,
// where x is 4 × 4. Summed over channels, each of the 16 places is a matrix product: 16 multiplications in place of 36.
// The input's gradient is the same with the taps reversed, and the weight's is  Gᵀ [Σ (A dy Aᵀ) ⊙ (Bᵀ x B)] G. Larger
// tiles would save more, but lose a digit.
#include <algorithm>
#include <array>
#include <cstring>

#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {
namespace {

constexpr int64_t kPlaces = 16, kChannels = 8;
// Enough to repay packing the weights, and few enough to stay in the last cache.
constexpr int64_t kMostTiles = 400;

// So many neighbouring channels.
struct Channels {
  std::array<float, kChannels> lanes{};

  static Channels at(const float* from) {
    Channels loaded;
    std::memcpy(loaded.lanes.data(), from, sizeof loaded.lanes);
    return loaded;
  }
  void store(float* to) const { std::memcpy(to, lanes.data(), sizeof lanes); }

  template <class Operation>
  Channels with(const Channels& other, Operation operation) const {
    Channels result;
    for (size_t i = 0; i < lanes.size(); ++i) result.lanes[i] = operation(lanes[i], other.lanes[i]);
    return result;
  }
  Channels operator+(const Channels& other) const { return with(other, std::plus()); }
  Channels operator-(const Channels& other) const { return with(other, std::minus()); }
  Channels half() const {
    return with(*this, [](float x, float) { return x / 2; });
  }
};

template <size_t kSize>
using Line = std::array<Channels, kSize>;

constexpr auto kByB = [](const Line<4>& x) { return Line<4>{x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]}; };
constexpr auto kByG = [](const Line<3>& w) {
  return Line<4>{w[0], (w[0] + w[2] + w[1]).half(), (w[0] + w[2] - w[1]).half(), w[2]};
};
constexpr auto kByA = [](const Line<2>& y) { return Line<4>{y[0], y[0] + y[1], y[0] - y[1], Channels() - y[1]}; };
constexpr auto kBackByA = [](const Line<4>& m) { return Line<2>{m[0] + m[1] + m[2], m[1] - m[2] - m[3]}; };
constexpr auto kBackByG = [](const Line<4>& u) {
  return Line<3>{u[0] + (u[1] + u[2]).half(), (u[1] - u[2]).half(), u[3] + (u[1] + u[2]).half()};
};

// Applies `map` across a square and then down it. `read` and `write` take a row and a column.
template <size_t kSize, class Map, class Read, class Write>
void transform(Map map, Read read, Write write) {
  std::array<decltype(map({})), kSize> rows;
  Line<kSize> line;
#pragma unroll
  for (size_t i = 0; i < kSize; ++i) {
#pragma unroll
    for (size_t j = 0; j < kSize; ++j) line[j] = read(i, j);
    rows[i] = map(line);
  }
#pragma unroll
  for (size_t j = 0; j < rows[0].size(); ++j) {
#pragma unroll
    for (size_t i = 0; i < kSize; ++i) line[i] = rows[i][j];
    const auto column = map(line);
#pragma unroll
    for (size_t i = 0; i < column.size(); ++i) write(i, j, column[i]);
  }
}

class Winograd {
 public:
  Winograd(const ConvolutionOp& op, Workshop& workshop) : op_(op), workshop_(&workshop) {
    const ConvolutionShape& shape = op.shape;
    source_ = {shape.down.extent, shape.across.extent, shape.channels, shape.down.padding, shape.across.padding};
    result_ = {shape.down.positions(), shape.across.positions(), shape.outputs};
    if (is(ConvolutionRole::input_gradient)) {
      std::swap(source_, result_);
      source_.top = 2 - std::exchange(result_.top, 0);
      source_.left = 2 - std::exchange(result_.left, 0);
    }
    tiles_ = shape.batch * ceil_div(result_.height, 2) * ceil_div(result_.width, 2);
    block_ = ceil_div(tiles_, ceil_div(tiles_, kMostTiles));
    ScratchLayout layout;
    weights_ = layout.take(kPlaces * shape.outputs * shape.channels);
    sources_ = layout.take(kPlaces * block_ * source_.channels);
    results_ = layout.take(kPlaces * block_ * result_.channels);
    workshop.reserve_shared(layout.words());
    for (int64_t first = 0; first < tiles_; first += block_) {
      const bool is_as_before = first > block_ && first + block_ <= tiles_;
      products_.push_back(is_as_before ? products_.back() : prepare_matmul(product_of(first), workshop));
    }
  }

  void operator()(void* const* operands) const {
    auto* shared = reinterpret_cast<float*>(workshop_->shared());
    float *weights = shared + weights_, *sources = shared + sources_, *results = shared + results_;
    const auto operand = [&](int number) { return static_cast<float*>(operands[number]); };
    const bool is_of_weight = is(ConvolutionRole::weight_gradient);
    if (!is_of_weight)
      workshop_->in_shares(op_.shape.outputs, [&](int64_t output) { spread_weights(operand(1), output, weights); });
    for (int64_t first = 0; first < tiles_; first += block_) {
      const int64_t count = std::min(block_, tiles_ - first);
      workshop_->in_shares(count, [&](int64_t i) {
        spread<4>(kByB, source_, operand(is_of_weight ? 1 : 0), first + i, sources + i * source_.channels, count);
        if (is_of_weight) spread<2>(kByA, result_, operand(0), first + i, results + i * result_.channels, count);
      });
      products_[first / block_](is_of_weight ? std::array<void*, 3>{results, sources, weights}.data()
                                             : std::array<void*, 3>{sources, weights, results}.data());
      if (!is_of_weight)
        workshop_->in_shares(count,
                             [&](int64_t i) { collect(results + i * result_.channels, count, first + i, operand(2)); });
    }
    if (is_of_weight)
      workshop_->in_shares(op_.shape.outputs, [&](int64_t output) { collect_weights(weights, output, operand(2)); });
  }

 private:
  struct Images {
    int64_t height, width, channels;
    int64_t top = 0, left = 0;  // The padding.
  };

  bool is(ConvolutionRole role) const { return op_.shape.role == role; }

  // Sources and results are [places, tiles, channels], and weights [places, outputs, channels].
  MatmulOp product_of(int64_t first) const {
    const int64_t count = std::min(block_, tiles_ - first), reads = source_.channels, writes = result_.channels;
    const MatrixLayout sources{count * reads, reads, 1};
    if (is(ConvolutionRole::weight_gradient))
      return {kPlaces, writes, reads, count, DType::f32, {count * writes, 1, writes}, sources, DType::f32, first > 0};
    return {
        kPlaces,
        count,
        writes,
        reads,
        DType::f32,
        sources,
        is(ConvolutionRole::output) ? MatrixLayout{reads * writes, 1, reads} : MatrixLayout{reads * writes, writes, 1},
        DType::f32};
  }

  // Each pixel of a tile, or null where it lies outside.
  template <size_t kSize>
  auto pixels_of(const Images& images, float* data, int64_t tile) const {
    const int64_t across = ceil_div(result_.width, 2), down = ceil_div(result_.height, 2), image = tile / across / down;
    std::array<std::array<float*, kSize>, kSize> pixels{};
    for (int64_t i = 0, y = 2 * (tile / across % down) - images.top; std::cmp_less(i, kSize); ++i, ++y) {
      for (int64_t j = 0, x = 2 * (tile % across) - images.left; std::cmp_less(j, kSize); ++j, ++x) {
        if (y >= 0 && y < images.height && x >= 0 && x < images.width)
          pixels[i][j] = data + ((image * images.height + y) * images.width + x) * images.channels;
      }
    }
    return pixels;
  }

  // A tile's places lie far apart, often by a power of two. So they are made side by side, and then copied whole.
  template <size_t kSize, class Map>
  void spread(Map map, const Images& images, float* data, int64_t tile, float* to, int64_t count) const {
    const auto pixels = pixels_of<kSize>(images, data, tile);
    in_runs(images.channels, [&](int64_t first, int64_t length, Run& run) {
      for (int64_t c = 0; c < length; c += kChannels) {
        transform<kSize>(
            map,
            [&](size_t i, size_t j) {
              return pixels[i][j] != nullptr ? Channels::at(pixels[i][j] + first + c) : Channels();
            },
            [&](size_t i, size_t j, const Channels& x) { x.store(&run[4 * i + j][c]); });
      }
      for (int64_t place = 0; place < kPlaces; ++place)
        std::copy_n(run[place].data(), length, to + place * count * images.channels + first);
    });
  }

  void collect(const float* from, int64_t count, int64_t tile, float* data) const {
    const auto pixels = pixels_of<2>(result_, data, tile);
    in_runs(result_.channels, [&](int64_t first, int64_t length, Run& run) {
      for (int64_t place = 0; place < kPlaces; ++place)
        std::copy_n(from + place * count * result_.channels + first, length, run[place].data());
      for (int64_t c = 0; c < length; c += kChannels) {
        transform<4>(
            kBackByA, [&](size_t i, size_t j) { return Channels::at(&run[4 * i + j][c]); },
            [&](size_t i, size_t j, const Channels& y) {
              if (pixels[i][j] != nullptr) y.store(pixels[i][j] + first + c);
            });
      }
    });
  }

  void spread_weights(const float* given, int64_t output, float* to) const {
    const int64_t channels = op_.shape.channels, plane = op_.shape.outputs * channels;
    const bool is_reversed = is(ConvolutionRole::input_gradient);
    in_runs(channels, [&](int64_t first, int64_t length, Run& run) {
      for (int64_t c = 0; c < length; c += kChannels) {
        const float* taps = given + (output * channels + first + c) * 9;
        const auto read = [&](size_t i, size_t j) {
          Channels tap;
          for (size_t lane = 0; lane < tap.lanes.size(); ++lane)
            tap.lanes[lane] = taps[9 * lane + (is_reversed ? 8 - 3 * i - j : 3 * i + j)];
          return tap;
        };
        transform<3>(kByG, read, [&](size_t i, size_t j, const Channels& u) { u.store(&run[4 * i + j][c]); });
      }
      for (int64_t place = 0; place < kPlaces; ++place)
        std::copy_n(run[place].data(), length, to + place * plane + output * channels + first);
    });
  }

  void collect_weights(const float* from, int64_t output, float* result) const {
    const int64_t channels = op_.shape.channels, plane = op_.shape.outputs * channels;
    if (!op_.accumulate) std::fill_n(result + output * channels * 9, channels * 9, 0.0F);
    in_runs(channels, [&](int64_t first, int64_t length, Run& run) {
      for (int64_t place = 0; place < kPlaces; ++place)
        std::copy_n(from + place * plane + output * channels + first, length, run[place].data());
      for (int64_t c = 0; c < length; c += kChannels) {
        float* taps = result + (output * channels + first + c) * 9;
        transform<4>(
            kBackByG, [&](size_t i, size_t j) { return Channels::at(&run[4 * i + j][c]); },
            [&](size_t i, size_t j, const Channels& tap) {
              for (size_t lane = 0; lane < tap.lanes.size(); ++lane) taps[9 * lane + 3 * i + j] += tap.lanes[lane];
            });
      }
    });
  }

  static constexpr int64_t kRun = 128;
  using Run = std::array<std::array<float, kRun>, kPlaces>;

  template <class Body>
  static void in_runs(int64_t channels, Body body) {
    alignas(64) Run run;
    for (int64_t first = 0; first < channels; first += kRun) body(first, std::min(kRun, channels - first), run);
  }

  ConvolutionOp op_;
  Workshop* workshop_;
  Images source_, result_;  // For the weight's gradient, x and dy.
  int64_t tiles_, block_;
  std::vector<Kernel> products_;         // By block.
  int64_t weights_, sources_, results_;  // In the shared scratch.
};

}  // namespace

Kernel prepare_winograd(const ConvolutionOp& op, Workshop& workshop) {
  // With fewer channels the transforms of the images cost more than they save, and with fewer pixels the weights'.
  constexpr int64_t kFewestChannels = 64, kFewestPixels = 256;
  const ConvolutionShape& shape = op.shape;
  const auto fits = [](const Window& window) { return window.taps == 3 && window.stride == 1 && window.padding <= 2; };
  const auto are_many = [](int64_t channels) { return channels >= kFewestChannels && channels % kChannels == 0; };
  const bool pays = op.operands == DType::f32 && op.output == DType::f32 && shape.groups == 1 && fits(shape.down) &&
                    fits(shape.across) && are_many(shape.channels) && are_many(shape.outputs) &&
                    shape.output_pixels() >= kFewestPixels;
  return pays ? Winograd(op, workshop) : Kernel();
}

}  // namespace scoria::cpu
