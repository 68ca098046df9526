#pragma once

// PaddleRec runs the Python beside a config, and Scoria has only what the stock files do.

#include "interop/paddlerec/config.h"

namespace scoria::paddlerec {

// Refuses a config whose network or reader is not PaddleRec's own, unless runner.ignore_python is set.
void require_stock_python(const Config& config);

}  // namespace scoria::paddlerec
