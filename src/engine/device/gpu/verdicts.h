#pragma once

// What trials have found, as it is kept between runs: a file for each shape on each model of GPU.

#include <map>
#include <set>

#include "base/files.h"
#include "base/json.h"

namespace scoria::gpu {

struct Verdict {
  enum class Kind : uint8_t { dropped, passed, not_applicable };
  Kind kind = Kind::passed;
  double seconds = 0;
  std::string reason;   // Why it was dropped.
  std::string library;  // GemmLibrary::identity of the one that it holds for, if any.
};
NLOHMANN_JSON_SERIALIZE_ENUM(Verdict::Kind, {{Verdict::Kind::dropped, "dropped"},
                                             {Verdict::Kind::passed, "passed"},
                                             {Verdict::Kind::not_applicable, "not applicable"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Verdict, kind, seconds, reason, library)

struct ShapeTuning {
  std::string operation;  // With its shapes.
  int instances = 1;
  double flops = 0;
  std::string product, gpu;                 // The GPU's model and its PCI address.
  std::map<std::string, Verdict> verdicts;  // By method.
  // These follow from the verdicts, and are only for readers: a run chooses anew.
  std::string method;
  bool is_final = false;
  std::vector<std::string> problems;
};

// SCORIA_GPU_TUNING_FOLDER, or one in SCORIA_HOME.
Path tuning_folder();

// A file that is missing or damaged has no verdicts.
ShapeTuning read_tuning(const Path& file);
void write_tuning(const Path& file, const ShapeTuning& tuning);
std::vector<ShapeTuning> stored_tunings(const Path& folder);
// By the PCI address of the GPU that showed them.
std::map<std::string, std::set<std::string>> stored_problems();

}  // namespace scoria::gpu
