#include "base/archive.h"
#include "engine/graph/loop_body.h"
#include "engine/graph/verify.h"

namespace scoria {

// What the passes add is left out.
void fields(Archive& io, Node& x) { io(x.op, x.dtype, x.shape, x.inputs, x.origin); }
void fields(Archive& io, InputInfo& x) { io(x.name, x.dtype, x.shape, x.roles, x.counts_micro_batches); }
void fields(Archive& io, StateInfo& x) {
  io(x.name, x.dtype, x.shape, x.kind, x.parameter, x.is_gradient_sum, x.tensor_axis, x.is_sparse);
}
void fields(Archive& io, Function& x) { io(x.name, x.nodes, x.inputs, x.outputs, x.assignments); }
void fields(Archive& io, Program& x) {
  io(x.precision, x.int16_functions, x.state, x.functions, x.hypers, x.files, x.training_function, x.phases);
}

std::string serialize(const Program& program) { return to_bytes(program); }

std::string stored_body(const Function& body) { return to_bytes(body); }
Function body_of(const ops::Loop& loop) { return from_bytes<Function>(loop.body, "the recorded program"); }

Program deserialize_program(std::string_view bytes) {
  auto program = from_bytes<Program>(bytes, "the recorded program");
  verify_recorded(program);
  return program;
}

}  // namespace scoria
