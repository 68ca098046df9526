#pragma once

#include "tools/research/workspace.h"

namespace scoria::research {

inline Path page_file(const Workspace& workspace) { return workspace.root() / "report.html"; }
void write_page(const Workspace& workspace);

}  // namespace scoria::research
