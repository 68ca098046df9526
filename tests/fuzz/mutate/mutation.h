#pragma once

#include <cstdint>
#include <string>

namespace scoria::fuzz {

// One change that keeps the form: of a value in JSON, a word or a line in text, or an integer among bytes. A changed
// byte seldom gets past a parser, to the code that trusts what it has parsed. The result depends only on the arguments.
std::string mutated(const std::string& input, uint64_t seed);

}  // namespace scoria::fuzz
