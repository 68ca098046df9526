#pragma once

// Typed values as bytes, between processes of one build. It is no stored format.
//
// It takes numbers, containers, variants, optionals and plain structures of those. A structure with a base, or with
// fields that do not travel, lists the others in an overload fields(archive, structure).

#include <boost/mp11/algorithm.hpp>
#include <boost/pfr/core.hpp>
#include <cstring>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"

namespace scoria::inline base {

class Archive {
 public:
  // Writes.
  Archive() = default;
  // Reads. The bytes may be anything; `subject` names them in the error.
  Archive(std::string_view bytes, const char* subject) : unread_(bytes), subject_(subject) {}

  void operator()(auto&... values) { (transfer(values), ...); }
  std::string& written() { return written_; }
  void expect(bool condition, const char* fault) const {
    if (!condition) fail("{} is damaged: {}", subject_, fault);
  }
  bool is_all_read() const { return unread_.empty(); }

 private:
  bool reads() const { return subject_ != nullptr; }

  void transfer_bytes(void* data, size_t size) {
    if (!reads()) {
      written_.append(static_cast<const char*>(data), size);
      return;
    }
    expect(size <= unread_.size(), "it is cut short");
    unread_.remove_prefix(unread_.copy(static_cast<char*>(data), size));
  }

  size_t count(size_t own, size_t most) {
    transfer(own);
    expect(!reads() || own <= most, "it is cut short, or has an unknown kind");
    return own;
  }

  template <class T>
  void transfer(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      value = count(value ? 1 : 0, 1) == 1;
    } else if constexpr (std::is_scalar_v<T>) {
      transfer_bytes(&value, sizeof value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      value.resize(count(value.size(), unread_.size()));
      transfer_bytes(value.data(), value.size());
    } else if constexpr (requires { fields(*this, value); }) {
      fields(*this, value);
    } else if constexpr (requires { value.second; }) {
      (*this)(value.first, value.second);
    } else if constexpr (requires { value.has_value(); }) {
      if (count(value ? 1 : 0, 1) == 1) transfer(value ? *value : value.emplace());
    } else if constexpr (requires { value.valueless_by_exception(); }) {
      boost::mp11::mp_with_index<std::variant_size_v<T>>(
          count(value.index(), std::variant_size_v<T> - 1),
          [&](auto kind) { transfer(reads() ? value.template emplace<kind>() : std::get<kind>(value)); });
    } else if constexpr (requires { typename T::mapped_type; }) {
      transfer_as<std::pair<typename T::key_type, typename T::mapped_type>>(value);
    } else if constexpr (requires { typename T::key_type; }) {
      transfer_as<typename T::key_type>(value);
    } else if constexpr (requires { value.resize(0); }) {
      // One at a time, so that a wrong size cannot claim memory that the bytes do not fill.
      if (reads()) value.clear();
      for (size_t i = 0, size = count(value.size(), unread_.size()); i < size; ++i)
        transfer(reads() ? value.emplace_back() : value[i]);
    } else {
      boost::pfr::for_each_field(value, [&](auto& field) { transfer(field); });
    }
  }

  template <class Entry, class T>
  void transfer_as(T& sorted) {
    std::vector<Entry> entries(sorted.begin(), sorted.end());
    transfer(entries);
    if (reads()) sorted = T(entries.begin(), entries.end());
  }

  std::string written_;
  std::string_view unread_;
  const char* subject_ = nullptr;
};

template <class T>
std::string to_bytes(T value) {
  Archive archive;
  archive(value);
  return std::move(archive.written());
}

// An enumeration may come back with any value of its type.
template <class T>
T from_bytes(std::string_view bytes, const char* subject = "a message") {
  T value{};
  Archive archive(bytes, subject);
  archive(value);
  archive.expect(archive.is_all_read(), "other bytes follow it");
  return value;
}

}  // namespace scoria::inline base
