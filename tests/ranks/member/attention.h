#pragma once

#include "engine/device/device.h"

namespace scoria {

// Under context parallelism, with keys gathered and on a ring. Fails unless this rank gets the interpreter's results.
void check_attention_cut_by_position(Device& device, int rank, int ranks);

}  // namespace scoria
