#pragma once

#include "engine/device/gpu/methods.h"
#include "engine/device/gpu/probes.h"
#include "engine/device/gpu/verdicts.h"

namespace scoria::gpu {

// The two bounds of an AttentionOp with documents.
struct DocumentBounds {
  std::vector<int32_t> first_keys, last_queries;
};

// Each row has short documents, which end within tiles, and then a long one, which spans them. Rows differ.
DocumentBounds made_up_documents(const AttentionOp& op);
// Groups of uneven sizes, some of them empty.
std::vector<int32_t> made_up_ends(const GroupedMatmulOp& op);

// One launch on made-up operands of its real sizes, with what the plain method makes of them.
//
// A row epilogue may magnify a difference in rounding without bound. So it is checked apart: the method also stores the
// result that the epilogue takes, and the plain method's epilogue runs on that.
class Trial {
 public:
  Trial(Stream& stream, Launch launch, const Method& plain);

  // Drops a method that gives other results, gives different ones twice, rounds fp32 operands or writes outside its
  // own. Times one that passes.
  Verdict judge(const Method& method);

 private:
  struct Result {
    Region region;
    int64_t expected;  // Where the plain method's lies.
    bool is_optional;  // A product that only the epilogue reads, which our own kernels need not store.
    bool is_of_row_epilogue;
  };

  void fill_expected(const Result& result);
  void upload(size_t operand, const std::vector<int32_t>& values);
  void upload_documents(const AttentionOp& op);
  void fill_inputs(Filling filling);
  void reset();
  Comparison compare(const Method& method);
  Comparison run_on(Filling filling, const Method& method, const std::function<void()>& work);
  double cold_seconds_of(const std::function<void()>& work);
  bool guards_are_whole();

  Stream& stream_;
  Probes probes_;
  Launch launch_;
  int64_t sampling_;
  std::vector<Result> results_;
  std::vector<Region> inputs_, scratches_;
  std::optional<Filling> filling_;  // Of the inputs.
  std::vector<int64_t> guards_;
  int64_t flushed_bytes_ = 0;
  Owned arena_, table_, flushed_;
  Owned checked_table_, epilogues_table_;  // With the epilogues' results stored; and for the plain epilogues on those.
  std::function<void()> run_plain_epilogues_;
};

}  // namespace scoria::gpu
