// A task owns some key tiles of one head, and so their gradients. It sums the queries' gradient into a buffer of its
// own, and the buffers are added in a fixed order afterwards: no atomics, and the same bits on every run.
#include <numeric>
#include <tuple>

#include "engine/device/cpu/attention_tiles.h"

namespace scoria::cpu {
namespace {

constexpr int64_t kBackwardKeyTile = 192;  // Whole strips, and whole panels on every instruction set.
constexpr int64_t kQuerySteps = 16 * kStripRows;
constexpr int64_t kWidestPanel = 64;

// The tasks that share a key head: enough to give all threads equal work.
int64_t count_shares(const AttentionOp& op, int threads) {
  return std::min<int64_t>(threads / std::gcd<int64_t>(threads, op.batch * op.key_heads),
                           ceil_div(op.keys, kBackwardKeyTile));
}

// For each query of one head and share: its gradient, and the mean of its weights' gradient.
int64_t head_floats(const AttentionOp& op) {
  return op.queries * round_up(op.head_size, kWidestPanel) + round_up(op.queries, 16);
}

class AttentionBackward {
 public:
  AttentionBackward(const AttentionOp& op, Workshop& workshop)
      : op_(op),
        workshop_(&workshop),
        simd_(workshop.isa.simd(op.dtype)),
        key_width_(round_up(op.head_size, simd_.columns)),
        value_width_(round_up(op.value_size, simd_.columns)),
        query_tile_(kQuerySteps * simd_.per_word()),
        shares_(count_shares(op, workshop.pool.threads())) {
    share_out_tiles();
    ScratchLayout layout;
    keys_ = layout.take(simd_.packed_words(kBackwardKeyTile, op.head_size));
    values_ = layout.take(simd_.packed_words(kBackwardKeyTile, op.value_size));
    keys_by_channel_ = layout.take(simd_.packed_words(op.head_size, kBackwardKeyTile));
    query_rows_ = layout.take(kStripRows * simd_.steps(op.head_size));
    d_out_rows_ = layout.take(kStripRows * simd_.steps(op.value_size));
    for (int64_t* tile : {&weights_, &d_scores_, &packed_left_}) *tile = layout.take(kQuerySteps * kBackwardKeyTile);
    packed_right_ = layout.take(simd_.packed_words(std::max(op.head_size, op.value_size), query_tile_));
    d_keys_ = layout.take(kBackwardKeyTile * key_width_);
    d_values_ = layout.take(kBackwardKeyTile * value_width_);
    workshop.reserve_scratch(layout.words());
  }

  void operator()(void* const* operands) const {
    const int64_t shares = std::ssize(shares_), group = op_.heads / op_.key_heads;
    workshop_->pool.parallel_for(op_.batch * op_.key_heads * shares, [&](int64_t index, int thread) {
      const int64_t key_head = index / shares % op_.key_heads;
      const Task task{operands,
                      workshop_->scratch(thread),
                      index / shares / op_.key_heads,
                      key_head,
                      index % shares,
                      {key_head * group, (key_head + 1) * group},
                      Mask(op_, operands + kOptional + (op_.has_d_log_sum ? 1 : 0), index / shares / op_.key_heads)};
      for (int64_t head = task.heads.begin; head < task.heads.end; ++head) start_head(task, head);
      for (const Interval keys : shares_[task.share]) run_key_tile(task, keys);
    });
    const int64_t rows = op_.batch * op_.queries, tasks = std::min<int64_t>(workshop_->pool.threads(), rows);
    workshop_->pool.parallel_for(tasks, [&](int64_t task, int) {
      for (int64_t row = rows * task / tasks; row < rows * (task + 1) / tasks; ++row)
        finish_query(operands, row / op_.queries, row % op_.queries);
    });
  }

 private:
  enum Operand : uint8_t { kQ, kK, kV, kOut, kLogSum, kDOut, kDQ, kDK, kDV, kScratch, kOptional };

  struct Task {
    void* const* operands;
    Word* scratch;
    int64_t batch, key_head, share;
    Interval heads;
    Mask mask;

    float* floats(int64_t offset) const { return reinterpret_cast<float*>(scratch + offset); }
  };

  // Each share takes neighbouring keys that about as many queries see, and then as few tiles as hold them.
  void share_out_tiles() {
    std::vector<int64_t> loads(op_.keys + 1);  // Of the keys before each.
    for (int64_t key = 0; key < op_.keys; ++key)
      loads[key + 1] = loads[key] + Mask(op_).queries_seeing({key, key + 1}).size();
    const int64_t shares = std::ssize(shares_), unit = simd_.columns;
    for (int64_t share = 0, first = 0; share < shares; ++share) {
      const int64_t even = std::ranges::lower_bound(loads, loads.back() * (share + 1) / shares) - loads.begin();
      const int64_t end = share + 1 == shares ? op_.keys : std::min((even + unit / 2) / unit * unit, op_.keys);
      while (first < end) {
        const int64_t size = round_up(ceil_div(end - first, ceil_div(end - first, kBackwardKeyTile)), unit);
        shares_[share].push_back({first, std::min(first + size, end)});
        first = shares_[share].back().end;
      }
    }
  }

  float* d_queries(void* const* operands, int64_t batch, int64_t head, int64_t share) const {
    return static_cast<float*>(operands[kScratch]) +
           ((batch * op_.heads + head) * std::ssize(shares_) + share) * head_floats(op_);
  }
  float* means(const Task& task, int64_t head) const {
    return d_queries(task.operands, task.batch, head, task.share) + op_.queries * key_width_;
  }

  void start_head(const Task& task, int64_t head) const {
    std::fill_n(d_queries(task.operands, task.batch, head, task.share), op_.queries * key_width_, 0.0F);
    const Lines d_out = head_of(op_, task.operands[kDOut], op_.d_out, task.batch, head);
    for (int64_t query = 0; query < op_.queries; ++query) {
      const Lines out{result_row(op_, task.operands[kOut], false, op_.value_size, task.batch, query, head), op_.dtype,
                      0, 1};
      simd_.dots(d_out.from(query, 0), 1, out, 1, op_.value_size, means(task, head) + query);
    }
    if (!op_.has_d_log_sum) return;
    // log_sum's slope in a score is that score's weight, so its gradient only shifts the mean.
    const float* d_log_sums =
        static_cast<const float*>(task.operands[kOptional]) + (task.batch * op_.heads + head) * op_.queries;
    std::transform(means(task, head), means(task, head) + op_.queries, d_log_sums, means(task, head), std::minus());
  }

  void run_key_tile(const Task& task, Interval keys) const {
    const Lines k = head_of(op_, task.operands[kK], op_.k, task.batch, task.key_head).from(keys.begin, 0);
    const Lines v = head_of(op_, task.operands[kV], op_.v, task.batch, task.key_head).from(keys.begin, 0);
    simd_.pack_right(k, keys.size(), op_.head_size, task.scratch + keys_);
    simd_.pack_right(v, keys.size(), op_.value_size, task.scratch + values_);
    simd_.pack_right(transposed(k), op_.head_size, keys.size(), task.scratch + keys_by_channel_);
    std::fill_n(task.floats(d_keys_), keys.size() * key_width_, 0.0F);
    std::fill_n(task.floats(d_values_), keys.size() * value_width_, 0.0F);
    const Interval seeing = task.mask.queries_seeing(keys);
    for (int64_t head = task.heads.begin; head < task.heads.end; ++head) {
      const Lines q = head_of(op_, task.operands[kQ], op_.q, task.batch, head);
      const Lines d_out = head_of(op_, task.operands[kDOut], op_.d_out, task.batch, head);
      for (int64_t first = seeing.begin; first < seeing.end; first += query_tile_) {
        const Interval queries{first, std::min(first + query_tile_, seeing.end)};
        for (int64_t query = first; query < queries.end; query += kStripRows) {
          const Interval strip{query, std::min(query + kStripRows, queries.end)};
          run_strip(task, head, keys, strip, query - first,
                    load_rows(op_, simd_, q, op_.head_size, strip, task.scratch + query_rows_),
                    load_rows(op_, simd_, d_out, op_.value_size, strip, task.scratch + d_out_rows_));
        }
        add_to_keys(task, keys, queries, weights_, d_out, op_.value_size, d_values_);
        add_to_keys(task, keys, queries, d_scores_, q, op_.head_size, d_keys_);
      }
    }
    for (int64_t key = 0; key < keys.size(); ++key) {
      for (const auto& [sums, result, size] :
           {std::tuple{d_keys_, kDK, op_.head_size}, {d_values_, kDV, op_.value_size}}) {
        simd_.convert(task.floats(sums) + key * round_up(size, simd_.columns), DType::f32,
                      result_row(op_, task.operands[result], true, size, task.batch, keys.begin + key, task.key_head),
                      op_.dtype, size);
      }
    }
  }

  // Fills the strip's rows of the weights and of the scores' gradient, and adds to the queries' gradient.
  void run_strip(const Task& task, int64_t head, Interval keys, Interval strip, int64_t row, WordRows q,
                 WordRows d_out) const {
    alignas(64) float scores[kStripRows][kBackwardKeyTile], d_weights[kStripRows][kBackwardKeyTile];
    const auto visible = [&](Interval queries) {
      return task.mask.keys_seen(queries).within(keys).relative_to(keys.begin);
    };
    const Interval part = visible(strip), columns = part.aligned(simd_.columns);
    const int64_t row_words = simd_.steps(kBackwardKeyTile), first_word = simd_.steps(columns.begin),
                  last_word = simd_.steps(columns.end);
    multiply_by_tile(op_, simd_, q, strip.size(), op_.head_size, task.scratch + keys_, columns, scores[0],
                     kBackwardKeyTile);
    multiply_by_tile(op_, simd_, d_out, strip.size(), op_.value_size, task.scratch + values_, columns, d_weights[0],
                     kBackwardKeyTile);
    const float* log_sums =
        static_cast<const float*>(task.operands[kLogSum]) + (task.batch * op_.heads + head) * op_.queries;
    for (int64_t i = 0; i < strip.size(); ++i) {
      const int64_t query = strip.begin + i;
      Word *weights = task.scratch + weights_ + (row + i) * row_words,
           *d_scores = task.scratch + d_scores_ + (row + i) * row_words;
      for (Word* words : {weights, d_scores}) {
        std::fill(words, words + first_word, 0);
        std::fill(words + last_word, words + row_words, 0);
      }
      mask_scores(op_, scores[i], columns, visible({query, query + 1}));
      simd_.softmax_gradient({scores[i] + columns.begin, columns.size(), op_.scale, weights + first_word},
                             log_sums[query], d_weights[i] + columns.begin, means(task, head)[query],
                             d_scores + first_word);
    }
    add_product(simd_, strip.size(), key_width_, task.scratch + d_scores_ + row * row_words, row_words, 1,
                task.scratch + keys_by_channel_, keys.size(), part,
                d_queries(task.operands, task.batch, head, task.share) + strip.begin * key_width_);
  }

  // sums[keys, size] += the transpose of tile[queries, keys], times x[queries, size].
  void add_to_keys(const Task& task, Interval keys, Interval queries, int64_t tile, const Lines& x, int64_t size,
                   int64_t sums) const {
    const int64_t width = round_up(size, simd_.columns);
    const bool in_place = simd_.per_word() == 1;
    if (!in_place) {
      simd_.pack_left({task.scratch + tile, simd_.format, 1, kBackwardKeyTile}, keys.size(), queries.size(),
                      task.scratch + packed_left_);
    }
    simd_.pack_right(transposed(x.from(queries.begin, 0)), size, queries.size(), task.scratch + packed_right_);
    for (int64_t key = 0; key < keys.size(); key += kStripRows) {
      const Interval strip{keys.begin + key, std::min(keys.begin + key + kStripRows, keys.end)};
      const Interval part = task.mask.queries_seeing(strip).within(queries).relative_to(queries.begin);
      if (part.size() == 0) continue;
      const int64_t left = in_place ? tile + key : packed_left_ + key * simd_.steps(queries.size());
      add_product(simd_, strip.size(), width, task.scratch + left, 1, in_place ? kBackwardKeyTile : kStripRows,
                  task.scratch + packed_right_, queries.size(), part, task.floats(sums) + key * width);
    }
  }

  void finish_query(void* const* operands, int64_t batch, int64_t query) const {
    for (int64_t head = 0; head < op_.heads; ++head) {
      float* total = d_queries(operands, batch, head, 0) + query * key_width_;
      for (int64_t share = 1; share < std::ssize(shares_); ++share) {
        const float* part = d_queries(operands, batch, head, share) + query * key_width_;
        std::transform(total, total + key_width_, part, total, std::plus());
      }
      simd_.convert(total, DType::f32, result_row(op_, operands[kDQ], false, op_.head_size, batch, query, head),
                    op_.dtype, op_.head_size);
    }
  }

  AttentionOp op_;
  Workshop* workshop_;
  Simd simd_;
  int64_t key_width_, value_width_, query_tile_;
  std::vector<std::vector<Interval>> shares_;  // The key tiles of each.
  // In a thread's scratch.
  int64_t keys_, values_, keys_by_channel_, query_rows_, d_out_rows_, weights_ = 0, d_scores_ = 0;
  int64_t packed_left_ = 0, packed_right_, d_keys_, d_values_;
};

}  // namespace

Kernel prepare_attention_backward(const AttentionOp& op, Workshop& workshop) { return AttentionBackward(op, workshop); }

int64_t attention_backward_scratch_words(const AttentionOp& op, int threads) {
  return op.batch * op.heads * count_shares(op, threads) * head_floats(op);
}

}  // namespace scoria::cpu
