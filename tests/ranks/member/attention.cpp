#include "ranks/member/attention.h"

#include <algorithm>

#include "base/error.h"
#include "engine/compiler/parallel/layout.h"
#include "engine/graph/recorder.h"
#include "engine/runtime/reference.h"

namespace scoria {
namespace {

// It has every optional input, and values that are wider than the keys. A GPU stores the scores of such heads.
Program attention_with_a_sink(int64_t positions) {
  Recorder recorder({});
  recorder.record("main", [&] {
    const auto heads = [&](const char* name, int64_t count, int64_t size) {
      return recorder.input(name, {2, positions, count, size}, DType::f32, {AxisRole::batch, AxisRole::position});
    };
    const Tensor q = heads("q", 2, 60), k = heads("k", 1, 60), v = heads("v", 1, 72);
    const Tensor starts =
        recorder.input("starts", {2, positions}, DType::f32, {AxisRole::batch, AxisRole::position}) > 0.8;
    const auto [out, logsumexp] = attention_with_logsumexp(q, k, v, {.causal = true, .document_starts = starts});
    const Tensor loss = (out * sigmoid(logsumexp).transpose(1, 2).unsqueeze(-1) * heads("weights", 2, 72)).sum();
    recorder.output("logsumexp", logsumexp);
    for (const auto& [name, x] : {std::pair{"d_q", q}, {"d_k", k}, {"d_v", v}}) recorder.output(name, grad(loss, x));
  });
  return recorder.program();
}

}  // namespace

void check_attention_cut_by_position(Device& device, int rank, int ranks) {
  const Program program = attention_with_a_sink(10L * ranks);
  const Reference reference(program);
  for (const bool rotates_keys : {false, true}) {
    const Layout layout{.mesh = {.context = ranks}, .rotates_keys = rotates_keys};
    Session session(compile(partition(program, {"main"}, layout, rank, device.target()).program, device.target()),
                    device);
    const auto is_on_a_chunk = [](const Launch& launch) {
      return launch.name.starts_with("attention_backward [2, 5,");
    };
    if (std::ranges::none_of(session.plan().functions.at("main").launches, is_on_a_chunk)) fail("attention is not cut");
    for (const auto& [name, error] : reference.errors_of(session)) {
      if (error > 1e-5) fail("{} is off by {:.2g}{}", name, error, rotates_keys ? " on a ring" : "");
    }
  }
}

}  // namespace scoria
