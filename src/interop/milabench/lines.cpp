#include "interop/milabench/lines.h"

#include "base/console.h"
#include "train/agreement.h"

namespace scoria::milabench {

Plotted print_lines(const Json& event) {
  const auto print = [](const Json& line) {
    if (is_first_rank()) print_result(to_text(line) + "\n");
  };
  if (event["event"] == "skipped") print({{"skipped", event["reason"]}});
  for (const char* key : {"workload", "resident_mb"}) {
    if (event.contains(key)) print({{key, event[key]}});
  }
  Json values{{"task", "train"}};
  if (event.contains("loss")) values["loss"] = event["loss"];
  values.update(event.value("reported", Json::object()));
  if (values.size() > 1) print(values);
  if (event.contains("rate")) {
    print({{"task", "train"}, {"rate", event["rate"]}, {"units", event["units"]}});
    print({{"progress", event["observed"]}});
  }
  return numbers_of(event);
}

}  // namespace scoria::milabench
