#include <cstring>
#include <type_traits>

#include "base/error.h"
#include "engine/graph/verify.h"

namespace scoria {
namespace {

// Each lists its fields once, for both directions.
void fields(auto& io, Origin& x) { io(x.file, x.line, x.block, x.phase); }
void fields(auto& io, Node& x) { io(x.op, x.dtype, x.shape, x.inputs, x.ints, x.value, x.origin); }
void fields(auto& io, TensorInfo& x) { io(x.name, x.dtype, x.shape); }
void fields(auto& io, StateInfo& x) {
  io(x.name, x.dtype, x.shape, x.kind, x.parameter, x.is_gradient_sum, x.tensor_axis);
}
void fields(auto& io, HyperInfo& x) { io(x.name, x.type, x.value, x.low, x.high); }
void fields(auto& io, Function& x) { io(x.name, x.nodes, x.inputs, x.outputs, x.assignments); }
void fields(auto& io, Program& x) { io(x.precision, x.state, x.functions, x.hypers, x.files); }
template <class A, class B>
void fields(auto& io, std::pair<A, B>& x) {
  io(x.first, x.second);
}

// Of the types that are stored in one byte and do not fill it.
constexpr bool highest(bool) { return true; }
constexpr Op highest(Op) { return Op::result; }
constexpr DType highest(DType) { return DType::e5m2; }
constexpr Phase highest(Phase) { return Phase::weight_gradient; }
constexpr StateKind highest(StateKind) { return StateKind::temporary; }

// Writes to `bytes`, or reads from it.
class Archive {
 public:
  Archive(std::string& bytes, bool reading) : bytes_(bytes), reading_(reading) {}

  void operator()(auto&... values) { (transfer(values), ...); }
  bool is_all_read() const { return position_ == bytes_.size(); }

 private:
  template <class T>
  void transfer(T& value) {
    if constexpr (std::is_scalar_v<T>) {
      if (!reading_) {
        bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
        return;
      }
      expect(sizeof(T));
      if constexpr (std::is_enum_v<T> || std::is_same_v<T, bool>) {
        if (static_cast<uint8_t>(bytes_[position_]) > static_cast<uint8_t>(highest(T{})))
          fail_as_damaged("it has an unknown op, type or flag");
      }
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
      for (size_t i = 0; i < size; ++i) {
        // One at a time, so that a wrong size cannot claim memory that the bytes do not fill.
        if (reading_) value.resize(i + 1);
        transfer(value[i]);
      }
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
  Archive archive(copy, true);
  archive(program);
  if (!archive.is_all_read()) fail_as_damaged("other bytes follow it");
  verify_recorded(program);
  return program;
}

}  // namespace scoria
