#include <cstring>
#include <type_traits>

#include "base/error.h"
#include "graph/graph.h"

namespace scoria {
namespace {

// Each lists its fields once, for both directions.
void fields(auto& io, Origin& x) { io(x.file, x.line, x.block, x.phase); }
void fields(auto& io, Node& x) { io(x.op, x.dtype, x.shape, x.inputs, x.ints, x.value, x.origin); }
void fields(auto& io, TensorInfo& x) { io(x.name, x.dtype, x.shape); }
void fields(auto& io, StateInfo& x) { io(x.name, x.dtype, x.shape, x.kind, x.parameter, x.is_gradient_sum); }
void fields(auto& io, HyperInfo& x) { io(x.name, x.type, x.value, x.low, x.high); }
void fields(auto& io, Function& x) { io(x.name, x.nodes, x.inputs, x.outputs, x.assignments); }
void fields(auto& io, Program& x) { io(x.precision, x.state, x.functions, x.hypers, x.files); }
template <class A, class B>
void fields(auto& io, std::pair<A, B>& x) {
  io(x.first, x.second);
}

// Writes to `bytes`, or reads from it.
class Archive {
 public:
  Archive(std::string& bytes, bool reading) : bytes_(bytes), reading_(reading) {}

  void operator()(auto&... values) { (transfer(values), ...); }

 private:
  template <class T>
  void transfer(T& value) {
    if constexpr (std::is_scalar_v<T>) {
      if (!reading_) {
        bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
        return;
      }
      expect(sizeof(T));
      std::memcpy(&value, bytes_.data() + position_, sizeof(T));
      position_ += sizeof(T);
    } else if constexpr (requires { typename T::mapped_type; }) {
      std::vector<std::pair<typename T::key_type, typename T::mapped_type>> entries(value.begin(), value.end());
      transfer(entries);
      value = T(entries.begin(), entries.end());
    } else if constexpr (requires { value.resize(0); }) {
      size_t size = value.size();
      transfer(size);
      if (reading_) expect(size);
      value.resize(size);
      for (auto& element : value) transfer(element);
    } else {
      fields(*this, value);
    }
  }

  void expect(size_t size) const {
    if (size > bytes_.size() - position_) fail("the recorded program is cut short");
  }

  std::string& bytes_;
  bool reading_;
  size_t position_ = 0;
};

}  // namespace

std::string serialize(const Program& program) {
  std::string bytes;
  Program copy = program;
  Archive(bytes, false)(copy);
  return bytes;
}

Program deserialize_program(std::string_view bytes) {
  std::string copy(bytes);
  Program program;
  Archive(copy, true)(program);
  return program;
}

}  // namespace scoria
