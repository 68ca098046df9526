#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace scoria::inline reporting {

struct JunitCase {
  enum class Kind : uint8_t { passed, failure, error, skipped };
  std::string name;
  double seconds = 0;
  Kind kind = Kind::passed;
  std::string type, message, output;
  std::vector<std::pair<std::string, std::string>> properties;
};

std::string junit_xml(const std::string& suite, const std::vector<JunitCase>& cases, double seconds);

}  // namespace scoria::inline reporting
