#pragma once

#include "tools/doctor/examination.h"

namespace scoria::inline doctor {

std::string text_of(const Examination& examination);
Json json_of(const Examination& examination, bool is_ok);
// For the text file collector of Prometheus's node exporter.
std::string metrics_of(const Examination& examination, bool is_ok);

}  // namespace scoria::inline doctor
