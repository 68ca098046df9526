#pragma once

#include <string>
#include <utility>
#include <vector>

namespace scoria::jobs {

// One value for each key of a job's matrix.
struct Combination {
  std::vector<std::pair<std::string, std::string>> values;

  // Replaces each {key}. Other braces, and a shell's ${key}, stay.
  std::string filled(const std::string& text) const;
  // The same for a shell's script, where a value stays one piece of text, whatever it holds and however it is quoted.
  // Refuses a place where that is not certain.
  std::string filled_script(const std::string& script) const;
  // Also lists the values whose keys the name does not mention, as in "test (bf16, 2)".
  std::string filled_name(const std::string& name) const;
};

// The variable that gives a job its value of `key`.
std::string matrix_variable(const std::string& key);

using Matrix = std::vector<std::pair<std::string, std::vector<std::string>>>;

// The last key changes fastest. An empty matrix has one.
std::vector<Combination> combinations_of(const Matrix& matrix);

}  // namespace scoria::jobs
