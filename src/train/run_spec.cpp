#include "train/run_spec.h"

#include "base/error.h"
#include "base/text.h"

namespace scoria::inline train {

const char* name_of_precision(DType operands) {
  return operands == DType::bf16 ? "bf16" : operands == DType::f16 ? "fp16" : "fp32";
}

const char* name_of_precision(const Program& program) {
  return program.int16_functions.empty() ? name_of_precision(program.precision) : "int16";
}

DType precision_named(const std::string& name, const Target& target) {
  if (name == "int16" && target.gpu) refuse("--precision int16 is for a CPU; on a GPU, use bf16");
  if (name.empty() || name == "auto") return target.fastest_precision;
  return name == "bf16" ? DType::bf16 : name == "fp16" ? DType::f16 : DType::f32;
}

bool is_emulated(DType operands, const Target& target) {
  return operands != DType::f32 &&
         !(target.gpu ? target.gpu->family.has_matrix_unit : operands == target.fastest_precision);
}

void check_range(const char* flag, std::optional<int64_t> value, int64_t least, int64_t most) {
  if (value && (*value < least || *value > most))
    refuse("{} {}: it must be from {} to {}", flag, *value, least, with_commas(most));
}

std::map<std::string, std::string> parse_sets(const std::vector<std::string>& sets) {
  std::map<std::string, std::string> hypers;
  for (const std::string& set : sets) {
    const size_t equals = set.find('=');
    if (equals == std::string::npos)
      refuse("--set {}: expected NAME=VALUE{}", set, set.ends_with(".cpp") ? "; put the recipe before --set" : "");
    hypers[set.substr(0, equals)] = set.substr(equals + 1);
  }
  return hypers;
}

}  // namespace scoria::inline train
