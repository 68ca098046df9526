#pragma once

// Attention on a sequence that is cut across ranks, each of which has two chunks: one from either end.

#include "engine/compiler/parallel/placement.h"

namespace scoria::inline compiler {

class ContextAttention {
 public:
  ContextAttention(RankRewriter& out, const Membership& members, bool prefers_ring)
      : out_(out), members_(members), prefers_ring_(prefers_ring) {}

  // Whether keys and values stay cut, and go round a ring. Otherwise `attend` takes them whole.
  bool rotates(const Node& attention) const { return prefers_ring_ && attention.attention().window < 0; }
  // Of either direction. A document mask's bounds are whole, and all else is this member's part, as the results are.
  std::vector<NodeId> attend(const Node& attention);

 private:
  // Positions of the whole sequence.
  struct Span {
    int64_t start, length;
  };

  std::vector<int64_t> chunks_of(int member) const;
  // One call, for the member's first or second chunk of queries.
  std::vector<NodeId> call(const Node& attention, int half, NodeId k, NodeId v, Span keys, bool is_causal);
  std::vector<NodeId> on_gathered(const Node& attention);
  std::vector<NodeId> on_ring(const Node& attention);
  void accumulate(NodeId& total, NodeId term);
  void merge(std::vector<NodeId>& so_far, const std::vector<NodeId>& next);

  RankRewriter& out_;
  const Membership& members_;
  bool prefers_ring_;
  int64_t chunk_ = 0;  // Its positions.
};

}  // namespace scoria::inline compiler
