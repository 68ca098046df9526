#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace scoria::inline base {

// XXH3: detects damage and names cache entries. It is no defence against forgery.
uint64_t hash64(std::string_view bytes);
// XXH32 with seed 0, which some public data sets were hashed with.
uint32_t hash32(std::string_view bytes);
// 128 bits as 32 hexadecimal digits.
std::string digest(std::string_view bytes);

// The digest of bytes that arrive in pieces.
class Digest {
 public:
  Digest();
  void add(std::string_view bytes);
  void add(const void* data, size_t size) { add({static_cast<const char*>(data), size}); }
  std::string finish() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace scoria::inline base
