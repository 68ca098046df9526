#pragma once

// The keys of a torchtitan job file, in their spelling of October 2025 if they had one.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace scoria::torchtitan {

struct Key {
  enum class Type : uint8_t { flag, integer, real, text, list };
  enum class Use : uint8_t {
    honoured,
    silent,   // It means nothing here, and asks for nothing that is missing.
    noted,    // Another value than the default cannot change the result, and is not honoured.
    refused,  // Another value than the default would change the result.
  };

  std::string_view name;
  Type type;
  std::string_view fallback;  // As on the command line. Empty leaves a number unset.
  std::string_view allowed;   // Of text, "a|b". Of a number, its least value, and after "|" its greatest.
  Use use = Use::honoured;
  std::string_view reason;
};

std::span<const Key> all_keys();
// Null if there is none. It also takes the spellings of torchtitan 0.1, of 0.2.2 and of August 2026.
const Key* key_named(std::string_view name);

}  // namespace scoria::torchtitan
