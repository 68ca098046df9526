#pragma once

#include "device/gpu/methods.h"
#include "device/gpu/probes.h"

namespace scoria::gpu {

struct Verdict {
  enum class Kind : uint8_t { passed, dropped, not_applicable };
  Kind kind = Kind::passed;
  double seconds = 0;
  std::string reason;  // Why it was dropped.
};

// The two bounds of an AttentionOp with documents.
struct DocumentBounds {
  std::vector<int32_t> first_keys, last_queries;
};

// Each row has short documents, which end within tiles, and then a long one, which spans them. Rows differ.
DocumentBounds made_up_documents(const AttentionOp& op);

// One launch on made-up operands of its real sizes, with what the plain method makes of them.
class Trial {
 public:
  Trial(Stream& stream, Launch launch, const Method& plain);

  // Drops a method that gives other results, gives different ones twice, or writes outside its operands.
  Verdict judge(const Method& method);

 private:
  struct Result {
    Region region;
    int64_t expected;  // Where the plain method's lies.
    bool is_optional;  // A product that only the epilogue reads, which our own kernels need not store.
  };

  void upload_documents(const AttentionOp& op);
  void reset();
  Comparison compare(const Method& method);
  bool guards_are_whole();

  Stream& stream_;
  Probes probes_;
  Launch launch_;
  int64_t sampling_;
  std::vector<Result> results_;
  std::vector<Region> scratches_;
  std::vector<int64_t> guards_;
  Owned arena_, table_;
};

}  // namespace scoria::gpu
