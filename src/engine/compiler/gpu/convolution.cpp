// Candidates from kernels/common/convolution.h, depthwise.h and plain_convolution.h.
#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/compiler/correlations.h"
#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/product_tiles.h"
#include "engine/compiler/gpu/writer.h"

namespace scoria::gpu {
namespace {

// A depthwise thread holds a row of taps in registers, and beside them a run of results.
constexpr int64_t kMostHeldWeights = 48, kLongestRun = 8, kWidestChannels = 4;
// Of a depthwise weight gradient: the threads that keep a compute unit busy, and the runs that repay writing a part.
constexpr int64_t kThreadsOfUnit = 1024, kFewestRuns = 8;
// That one thread of the plain weight gradient sums.
constexpr int64_t kPlainPixels = 256;

std::string text_of(const CorrelationAxis& x) {
  return fmt::format(
      "{{.count = {}, .taps = {}, .source_extent = {}, .first_source = {}, .source_step = {}, .result_extent = {}, "
      ".first_result = {}, .result_step = {}, .kernel_extent = {}, .first_tap = {}, .tap_step = {}}}",
      x.count, x.taps, x.source_extent, x.first_source, x.source_step, x.result_extent, x.first_result, x.result_step,
      x.kernel_extent, x.first_tap, x.tap_step);
}

std::string text_of(const Correlation& x) {
  return fmt::format(
      "Correlation{{.batch = {}, .groups = {}, .reads = {}, .writes = {}, .weight_group = {}, .weight_read = {}, "
      ".weight_write = {}, .down = {}, .across = {}}}",
      x.batch, x.groups, x.reads, x.writes, x.weight_group, x.weight_read, x.weight_write, text_of(x.down),
      text_of(x.across));
}

std::string text_of(const Window& x) {
  return fmt::format("{{.extent = {}, .taps = {}, .stride = {}, .padding = {}}}", x.extent, x.taps, x.stride,
                     x.padding);
}

// A depthwise correlation's weights are arranged as if one group read all the channels.
Correlation with_channels_last(Correlation correlation) {
  correlation.reads = std::exchange(correlation.groups, 1);
  correlation.weight_read = correlation.weight_group;
  return correlation;
}

class Candidates {
 public:
  Candidates(const ConvolutionOp& op, const Launch& launch, const Architecture& gpu)
      : op_(op),
        launch_(launch),
        gpu_(gpu),
        correlations_(correlations_of(op.shape)),
        is_of_weight_(op.shape.role == ConvolutionRole::weight_gradient),
        types_(op.is_tf32 ? "Tf32" : stored_type(op.operands)) {
    if (!is_of_weight_) types_ += fmt::format(", {}", stored_type(op.output));
  }

  std::vector<Candidate> all() const {
    std::vector<Candidate> candidates;
    if (op_.shape.is_depthwise() && op_.shape.across.taps <= kMostHeldWeights) {
      candidates.push_back(direct());
    } else {
      const std::vector<TileChoice> choices = ranked_tiles();
      for (const TileChoice& choice : choices) {
        candidates.push_back(tiled(choice));
        candidates.back().is_worth_timing = choice.cost < kHopeless * choices[0].cost;
      }
    }
    candidates.push_back(plain());
    return candidates;
  }

 private:
  KernelSource flat_kernel(const std::string& function, const std::string& arguments, int64_t threads) const {
    const char* header = function.starts_with("plain")       ? "plain_convolution.h"
                         : function.starts_with("depthwise") ? "depthwise.h"
                                                             : "convolution.h";
    return make_kernel(header, fmt::format("  {}<{}, {}>(call);\n", function, arguments, kFlatThreads),
                       ceil_div(threads, kFlatThreads), kFlatThreads, entries_of(launch_));
  }

  // Correlations are numbered only where there are several.
  std::string stage_name(const Correlation& correlation, const std::string& what) const {
    if (correlations_.size() == 1) return what;
    return fmt::format(
        "{} {}", what,
        correlation.down.first_result * correlation.across.result_step + correlation.across.first_result + 1);
  }

  // Each correlation reads the source, and writes its share of the result.
  Stage main_stage(const Correlation& correlation, KernelSource kernel) const {
    kernel.waves = 2;
    const int64_t pixels = correlation.batch * correlation.down.source_extent * correlation.across.source_extent;
    const int64_t bytes = correlation.groups * (pixels * correlation.reads * size_of(op_.operands) +
                                                correlation.pixels() * correlation.writes *
                                                    size_of(is_of_weight_ ? op_.operands : op_.output));
    const int64_t weights = correlation.groups * correlation.writes * correlation.depth() * launch_.instances;
    return {stage_name(correlation, is_of_weight_ ? "parts" : "correlation"), std::move(kernel),
            2 * static_cast<double>(correlation.pixels()) * static_cast<double>(weights), bytes * launch_.instances};
  }

  // Puts the arranging of weights before the stage that `make` gives for each correlation.
  template <class Make>
  void add_correlations(Candidate& candidate, bool is_direct, Make make) const {
    candidate.scratch_bytes = op_.shape.weights() * size_of(op_.operands);
    for (const Correlation& correlation : correlations_) {
      if (correlation.taps() == 0) {
        const int64_t channels = correlation.groups * correlation.writes, vector = std::gcd(channels, kWidestAccess);
        const std::string arguments = fmt::format("{}, {}, {}", stored_type(op_.output), text_of(correlation), vector);
        candidate.stages.push_back({stage_name(correlation, "zeros"),
                                    flat_kernel("clear_results", arguments, correlation.pixels() * channels / vector),
                                    0, correlation.pixels() * channels * size_of(op_.output) * launch_.instances});
        continue;
      }
      const int64_t weights = correlation.groups * correlation.writes * correlation.depth();
      const std::string arguments = fmt::format("{}, {}", stored_type(op_.operands),
                                                text_of(is_direct ? with_channels_last(correlation) : correlation));
      candidate.stages.push_back({stage_name(correlation, "weights"),
                                  flat_kernel("arrange_weights", arguments, weights), 0,
                                  2 * weights * size_of(op_.operands) * launch_.instances});
      candidate.stages.push_back(main_stage(correlation, make(correlation)));
    }
  }

  void add_weight_parts(Candidate& candidate, KernelSource parts, const Correlation& arranged, int64_t splits) const {
    const int64_t weights = op_.shape.weights();
    candidate.scratch_bytes = splits * weights * size_of(DType::f32);
    const int64_t of_parts = candidate.scratch_bytes * launch_.instances;
    const std::string arguments = fmt::format("{}, {}, {}", text_of(arranged), splits, op_.accumulate);
    candidate.stages = {main_stage(correlations_[0], std::move(parts)),
                        {"sum", flat_kernel("add_weight_parts", arguments, weights), 0,
                         of_parts + of_parts / splits * (op_.accumulate ? 2 : 1)}};
    candidate.stages[0].bytes += of_parts;
    if (splits > 1) candidate.name += fmt::format(" split {}", splits);
  }

  MatmulOp product_of(const Correlation& correlation) const {
    if (is_of_weight_)
      return {correlation.groups, correlation.writes, correlation.depth(), correlation.pixels(), op_.operands};
    return {correlation.groups, correlation.pixels(), correlation.writes, correlation.depth(), op_.operands};
  }

  std::vector<TileChoice> ranked_tiles() const {
    const MatmulOp product = product_of(std::ranges::max(correlations_, {}, &Correlation::taps));
    std::vector<ProductTile> tiles = portable_tiles(product, gpu_);
    // Gathering takes registers, of which NVIDIA has fewest.
    if (!gpu_.is_amd() && has_matrix_unit_for(op_.operands, gpu_)) tiles[1].k = tiles[0].k;
    const ProductTile smallest = tiles.back();
    // Layers of 64 channels are common, and would leave half of a square tile empty.
    ProductTile narrow = *std::ranges::find(tiles, 128, &ProductTile::m);
    (is_of_weight_ ? narrow.m : narrow.n) = 64;
    tiles.push_back(narrow);
    std::vector<TileChoice> choices;
    for (const ProductTile& tile : tiles) {
      if (tile.m > smallest.m && (tile.m >= 2 * product.m || tile.n >= 2 * product.n)) continue;
      choices.push_back(is_of_weight_ ? best_split(product, tile, launch_.instances, gpu_)
                                      : TileChoice{tile, 1, estimate(product, tile, 1, launch_.instances, gpu_)});
    }
    std::ranges::stable_sort(choices, {}, &TileChoice::cost);
    return choices;
  }

  // Of a gathered operand's strides, a loader needs only which one is 1.
  Sources sources_of(const Correlation& correlation) const {
    const int64_t of_windows = std::gcd(correlation.reads, op_.alignment);
    if (is_of_weight_) return {{1, op_.shape.outputs, std::gcd(correlation.writes, op_.alignment)}, {1, 0, of_windows}};
    return {{0, 1, of_windows}, {correlation.depth(), 1, std::gcd(correlation.depth(), kWidestAccess)}};
  }

  Candidate tiled(const TileChoice& choice) const {
    const ProductTile& tile = choice.tile;
    const auto kernel_of = [&](const Correlation& correlation) {
      MatmulOp product = product_of(correlation);
      product.b.batch = product.n * product.k;
      const std::string shapes =
          product_text(product, sources_of(correlation), tile) + ", " + tile_text(choice, launch_.instances);
      return make_kernel("convolution.h",
                         fmt::format("  {}<{}, {}, {}>(call);\n", is_of_weight_ ? "weight_parts" : "convolve", types_,
                                     text_of(correlation), shapes),
                         tiles_of(product_of(correlation), tile) * choice.splits,
                         tile.waves_m * tile.waves_n * gpu_.wave, entries_of(launch_),
                         fmt::format("TileOrder<{}>::renumbered", shapes));
    };
    Candidate result{.name = name_of(tile), .uses_matrix_unit = op_.is_tf32 || has_matrix_unit_for(op_.operands, gpu_)};
    if (is_of_weight_) {
      add_weight_parts(result, kernel_of(correlations_[0]), correlations_[0], choice.splits);
    } else {
      add_correlations(result, /*is_direct=*/false, kernel_of);
    }
    return result;
  }

  Candidate direct() const {
    int64_t vector = std::gcd(std::gcd(op_.shape.channels, op_.alignment), kWidestChannels);
    while (vector * op_.shape.across.taps > kMostHeldWeights) vector /= 2;
    const int64_t vectors = op_.shape.channels / vector;
    const auto run_of = [](const Correlation& correlation) {
      const int64_t longest = ceil_div(kLongestRun, correlation.across.source_step);
      return ceil_div(correlation.across.count, ceil_div(correlation.across.count, longest));
    };
    const auto runs_of = [&](const Correlation& correlation) {
      return correlation.batch * correlation.down.count * ceil_div(correlation.across.count, run_of(correlation));
    };
    const auto arguments_of = [&](const Correlation& correlation) {
      return fmt::format("{}, {}, {}, {}", types_, text_of(correlation), vector, run_of(correlation));
    };
    Candidate result{.name = "direct"};
    if (!is_of_weight_) {
      add_correlations(result, /*is_direct=*/true, [&](const Correlation& correlation) {
        return flat_kernel("depthwise", arguments_of(correlation), runs_of(correlation) * vectors);
      });
      return result;
    }
    const Correlation& correlation = correlations_[0];
    const int64_t threads = correlation.down.taps * vectors;
    const int64_t wanted = ceil_div(kThreadsOfUnit * gpu_.compute_units, threads * launch_.instances);
    const int64_t splits =
        ceil_div(runs_of(correlation), std::max(ceil_div(runs_of(correlation), wanted), kFewestRuns));
    const std::string arguments = fmt::format("{}, {}", arguments_of(correlation), splits);
    add_weight_parts(result, flat_kernel("depthwise_weight_parts", arguments, splits * threads),
                     with_channels_last(correlation), splits);
    return result;
  }

  Candidate plain() const {
    const ConvolutionShape& x = op_.shape;
    const std::string arguments = fmt::format(
        "{}, Convolution{{.batch = {}, .channels = {}, .outputs = {}, .groups = {}, .down = {}, .across = {}}}", types_,
        x.batch, x.channels, x.outputs, x.groups, text_of(x.down), text_of(x.across));
    KernelSource kernel;
    if (is_of_weight_) {
      const int64_t team = std::min<int64_t>(power_of_two_from(ceil_div(x.output_pixels(), kPlainPixels)), gpu_.wave);
      kernel = flat_kernel("plain_weight_gradient", fmt::format("{}, {}, {}", arguments, op_.accumulate, team),
                           x.weights() * team);
    } else if (x.role == ConvolutionRole::input_gradient) {
      kernel = flat_kernel("plain_input_gradient", arguments, x.batch * x.down.extent * x.across.extent * x.channels);
    } else {
      kernel = flat_kernel("plain_convolution", arguments, x.output_pixels() * x.outputs);
    }
    return {.name = std::string(kPlainCandidate),
            .stages = {{"", std::move(kernel), launch_.flops, launch_.bytes_moved}},
            .is_worth_timing = false};
  }

  const ConvolutionOp& op_;
  const Launch& launch_;
  const Architecture& gpu_;
  std::vector<Correlation> correlations_;
  bool is_of_weight_;
  std::string types_;  // Of the operands, and of a result that need not be f32.
};

}  // namespace

std::vector<Candidate> candidates_for(const ConvolutionOp& op, const Launch& launch, const Architecture& gpu) {
  return Candidates(op, launch, gpu).all();
}

}  // namespace scoria::gpu
