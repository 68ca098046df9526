#pragma once

#include "interop/paddlerec/encoding.h"

namespace scoria::paddlerec {

// The config.yaml of a converted table. `name` tells its model's folder from others.
std::string config_of_table(const Encoding& encoding, int64_t training_rows, bool validates, const std::string& name);

}  // namespace scoria::paddlerec
