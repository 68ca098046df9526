// What a model tells the trainer, or asks of it.
#include <scoria/functions.h>

#include "engine/graph/build.h"

namespace scoria {

void add_loss(const char* name, Tensor term, Site site) {
  const At at(site);
  if (term.numel() != 1)
    reject("add_loss: '{}' is {}, but must be one number; take its mean", name, to_string(dims_of(term)));
  Recorder& recorder = Recorder::current();
  require(recorder.loop_indices().empty(),
          "add_loss: give the term as an output of the loop, and add its sum after that");
  if (training()) recorder.add_loss(std::string(kReportPrefix) + name, term.to(DType::f32).reshape({}));
}

Tensor inspect(const char* name, Tensor x, bool keeps_values, Site site) {
  const At at(site);
  if (!training()) return x;
  const Tensor values = (x.dim() == 0 ? x.flatten() : x).to(DType::f32);
  // Rows first, which can be done a block of the batch at a time.
  for (const auto& [statistic, value] : {std::pair{"min", values.amin(-1).amin()},
                                         {"max", values.amax(-1).amax()},
                                         {"mean", values.mean()},
                                         {"rms", sqrt(square(values).mean())}})
    report(fmt::format("{}.{}", name, statistic).c_str(), value);
  if (keeps_values) Recorder::current().output(std::string(kInspectPrefix) + name, values);
  return x;
}

int phase() { return Recorder::current().phase(); }

}  // namespace scoria
