#pragma once

// What every report begins with: where, when and by what it was made. It is an object of texts, kept with the results.

#include "base/json.h"
#include "fleet/machine.h"
#include "report/table.h"

namespace scoria::inline reporting {

// The host, the time, Scoria's version and commit, and the processor.
Json header_of_host();
// Also the GPUs and their driver.
Json header_of(const Machine& machine);

// A row for each key. A stored header that is no object has none.
Table header_table(const Json& header);

}  // namespace scoria::inline reporting
