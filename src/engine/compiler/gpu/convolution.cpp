// Candidates from kernels/common/convolution.h, depthwise.h and plain_convolution.h.
#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/product_tiles.h"
#include "engine/compiler/gpu/writer.h"
#include "engine/compiler/scans.h"

namespace scoria::gpu {
namespace {

// A depthwise thread holds a row of taps in registers, and beside them a run of results.
constexpr int64_t kMostHeldWeights = 48, kLongestRun = 8, kWidestChannels = 4;
// Of a depthwise weight gradient: the threads that keep a compute unit busy, and the runs that repay writing a part.
constexpr int64_t kThreadsOfUnit = 1024, kFewestRuns = 8;
// That one thread of the plain weight gradient sums.
constexpr int64_t kPlainPixels = 256;

std::string text_of(const ScanAxis& x) {
  return fmt::format(
      "{{.count = {}, .taps = {}, .source_extent = {}, .first_source = {}, .source_step = {}, .result_extent = {}, "
      ".first_result = {}, .result_step = {}, .kernel_extent = {}, .first_tap = {}, .tap_step = {}}}",
      x.count, x.taps, x.source_extent, x.first_source, x.source_step, x.result_extent, x.first_result, x.result_step,
      x.kernel_extent, x.first_tap, x.tap_step);
}

std::string text_of(const Scan& x) {
  return fmt::format(
      "Scan{{.batch = {}, .groups = {}, .reads = {}, .writes = {}, .weight_group = {}, .weight_read = {}, "
      ".weight_write = {}, .down = {}, .across = {}}}",
      x.batch, x.groups, x.reads, x.writes, x.weight_group, x.weight_read, x.weight_write, text_of(x.down),
      text_of(x.across));
}

std::string text_of(const Window& x) {
  return fmt::format("{{.extent = {}, .taps = {}, .stride = {}, .padding = {}}}", x.extent, x.taps, x.stride,
                     x.padding);
}

// A depthwise scan's weights are arranged as if one group read all the channels.
Scan with_channels_last(Scan scan) {
  scan.reads = std::exchange(scan.groups, 1);
  scan.weight_read = scan.weight_group;
  return scan;
}

class Candidates {
 public:
  Candidates(const ConvolutionOp& op, const Launch& launch, const Architecture& gpu)
      : op_(op),
        launch_(launch),
        gpu_(gpu),
        scans_(scans_of(op.shape)),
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

  // Scans are numbered only where there are several.
  std::string stage_name(const Scan& scan, const std::string& what) const {
    if (scans_.size() == 1) return what;
    return fmt::format("{} {}", what, scan.down.first_result * scan.across.result_step + scan.across.first_result + 1);
  }

  // Each scan reads the source, and writes its share of the result.
  Stage main_stage(const Scan& scan, KernelSource kernel) const {
    kernel.waves = 2;
    const int64_t pixels = scan.batch * scan.down.source_extent * scan.across.source_extent;
    const int64_t bytes =
        scan.groups * (pixels * scan.reads * size_of(op_.operands) +
                       scan.pixels() * scan.writes * size_of(is_of_weight_ ? op_.operands : op_.output));
    const int64_t weights = scan.groups * scan.writes * scan.depth() * launch_.instances;
    return {stage_name(scan, is_of_weight_ ? "parts" : "scan"), std::move(kernel),
            2 * static_cast<double>(scan.pixels()) * static_cast<double>(weights), bytes * launch_.instances};
  }

  // Puts the arranging of weights before the stage that `make` gives for each scan.
  template <class Make>
  void add_scans(Candidate& candidate, bool is_direct, Make make) const {
    candidate.scratch_bytes = op_.shape.weights() * size_of(op_.operands);
    for (const Scan& scan : scans_) {
      if (scan.taps() == 0) {
        const int64_t channels = scan.groups * scan.writes, vector = std::gcd(channels, kWidestAccess);
        const std::string arguments = fmt::format("{}, {}, {}", stored_type(op_.output), text_of(scan), vector);
        candidate.stages.push_back({stage_name(scan, "zeros"),
                                    flat_kernel("clear_results", arguments, scan.pixels() * channels / vector), 0,
                                    scan.pixels() * channels * size_of(op_.output) * launch_.instances});
        continue;
      }
      const int64_t weights = scan.groups * scan.writes * scan.depth();
      const std::string arguments =
          fmt::format("{}, {}", stored_type(op_.operands), text_of(is_direct ? with_channels_last(scan) : scan));
      candidate.stages.push_back({stage_name(scan, "weights"), flat_kernel("arrange_weights", arguments, weights), 0,
                                  2 * weights * size_of(op_.operands) * launch_.instances});
      candidate.stages.push_back(main_stage(scan, make(scan)));
    }
  }

  void add_weight_parts(Candidate& candidate, KernelSource parts, const Scan& arranged, int64_t splits) const {
    const int64_t weights = op_.shape.weights();
    candidate.scratch_bytes = splits * weights * size_of(DType::f32);
    const int64_t of_parts = candidate.scratch_bytes * launch_.instances;
    const std::string arguments = fmt::format("{}, {}, {}", text_of(arranged), splits, op_.accumulate);
    candidate.stages = {main_stage(scans_[0], std::move(parts)),
                        {"sum", flat_kernel("add_weight_parts", arguments, weights), 0,
                         of_parts + of_parts / splits * (op_.accumulate ? 2 : 1)}};
    candidate.stages[0].bytes += of_parts;
    if (splits > 1) candidate.name += fmt::format(" split {}", splits);
  }

  MatmulOp product_of(const Scan& scan) const {
    if (is_of_weight_) return {scan.groups, scan.writes, scan.depth(), scan.pixels(), op_.operands};
    return {scan.groups, scan.pixels(), scan.writes, scan.depth(), op_.operands};
  }

  std::vector<TileChoice> ranked_tiles() const {
    const MatmulOp product = product_of(std::ranges::max(scans_, {}, &Scan::taps));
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
  Sources sources_of(const Scan& scan) const {
    const int64_t of_windows = std::gcd(scan.reads, op_.alignment);
    if (is_of_weight_) return {{1, op_.shape.outputs, std::gcd(scan.writes, op_.alignment)}, {1, 0, of_windows}};
    return {{0, 1, of_windows}, {scan.depth(), 1, std::gcd(scan.depth(), kWidestAccess)}};
  }

  Candidate tiled(const TileChoice& choice) const {
    const ProductTile& tile = choice.tile;
    const auto kernel_of = [&](const Scan& scan) {
      MatmulOp product = product_of(scan);
      product.b.batch = product.n * product.k;
      const std::string shapes =
          product_text(product, sources_of(scan), tile) + ", " + tile_text(choice, launch_.instances);
      return make_kernel("convolution.h",
                         fmt::format("  {}<{}, {}, {}>(call);\n", is_of_weight_ ? "weight_parts" : "convolve", types_,
                                     text_of(scan), shapes),
                         tiles_of(product_of(scan), tile) * choice.splits, tile.waves_m * tile.waves_n * gpu_.wave,
                         entries_of(launch_), fmt::format("TileOrder<{}>::renumbered", shapes));
    };
    Candidate result{.name = name_of(tile), .uses_matrix_unit = op_.is_tf32 || has_matrix_unit_for(op_.operands, gpu_)};
    if (is_of_weight_) {
      add_weight_parts(result, kernel_of(scans_[0]), scans_[0], choice.splits);
    } else {
      add_scans(result, /*is_direct=*/false, kernel_of);
    }
    return result;
  }

  Candidate direct() const {
    int64_t vector = std::gcd(std::gcd(op_.shape.channels, op_.alignment), kWidestChannels);
    while (vector * op_.shape.across.taps > kMostHeldWeights) vector /= 2;
    const int64_t vectors = op_.shape.channels / vector;
    const auto run_of = [](const Scan& scan) {
      const int64_t longest = ceil_div(kLongestRun, scan.across.source_step);
      return ceil_div(scan.across.count, ceil_div(scan.across.count, longest));
    };
    const auto runs_of = [&](const Scan& scan) {
      return scan.batch * scan.down.count * ceil_div(scan.across.count, run_of(scan));
    };
    const auto arguments_of = [&](const Scan& scan) {
      return fmt::format("{}, {}, {}, {}", types_, text_of(scan), vector, run_of(scan));
    };
    Candidate result{.name = "direct"};
    if (!is_of_weight_) {
      add_scans(result, /*is_direct=*/true, [&](const Scan& scan) {
        return flat_kernel("depthwise", arguments_of(scan), runs_of(scan) * vectors);
      });
      return result;
    }
    const Scan& scan = scans_[0];
    const int64_t threads = scan.down.taps * vectors;
    const int64_t wanted = ceil_div(kThreadsOfUnit * gpu_.compute_units, threads * launch_.instances);
    const int64_t splits = ceil_div(runs_of(scan), std::max(ceil_div(runs_of(scan), wanted), kFewestRuns));
    const std::string arguments = fmt::format("{}, {}", arguments_of(scan), splits);
    add_weight_parts(result, flat_kernel("depthwise_weight_parts", arguments, splits * threads),
                     with_channels_last(scan), splits);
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
  std::vector<Scan> scans_;
  bool is_of_weight_;
  std::string types_;  // Of the operands, and of a result that need not be f32.
};

}  // namespace

std::vector<Candidate> candidates_for(const ConvolutionOp& op, const Launch& launch, const Architecture& gpu) {
  return Candidates(op, launch, gpu).all();
}

}  // namespace scoria::gpu
