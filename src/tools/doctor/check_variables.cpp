#include "fleet/runtime_variables.h"
#include "tools/doctor/checks.h"

namespace scoria::inline doctor {

void check_variables(Examination& examination, const DoctorOptions& options) {
  for (const Vendor vendor : {Vendor::amd, Vendor::nvidia}) {
    Subjects about = examination.gpus();
    std::erase_if(about, [&](const Subject* subject) { return subject->gpu.vendor != vendor; });
    if (about.empty()) continue;
    for (const VariableFault& fault : variable_faults(vendor)) {
      const Severity severity = fault.stops_gpus && options.device != "cpu" ? Severity::error : Severity::warning;
      examination.find(fault.stops_gpus ? "variable_breaks" : "variable_harms", severity, about, fault.text(),
                       "unset " + fault.name);
    }
  }
}

}  // namespace scoria::inline doctor
