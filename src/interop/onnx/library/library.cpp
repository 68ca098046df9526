#include "interop/onnx/library/library.h"

#include <onnx/checker.h>
#include <onnx/defs/parser.h>

#include <fstream>

namespace scoria::onnx {
namespace {

using ::onnx::TensorProto;

TensorProto::DataType type_of(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return TensorProto::FLOAT;
    case DType::bf16:
      return TensorProto::BFLOAT16;
    case DType::f16:
      return TensorProto::FLOAT16;
    case DType::i32:
      return TensorProto::INT32;
    case DType::i64:
      return TensorProto::INT64;
    case DType::boolean:
      return TensorProto::BOOL;
    default:
      throw std::runtime_error("a tensor is stored in 8 bits");
  }
}

void set(::onnx::StringStringEntryProto* entry, const std::string& key, const std::string& value) {
  entry->set_key(key);
  entry->set_value(value);
}

void describe(const Initializer& given, const std::string& weights_name, TensorProto& tensor) {
  tensor.set_name(given.name);
  tensor.set_data_type(type_of(given.dtype));
  for (const int64_t extent : given.shape) tensor.add_dims(extent);
  if (given.offset < 0) return tensor.set_raw_data(given.data);
  tensor.set_data_location(TensorProto::EXTERNAL);
  set(tensor.add_external_data(), "location", weights_name);
  set(tensor.add_external_data(), "offset", std::to_string(given.offset));
  set(tensor.add_external_data(), "length", std::to_string(given.bytes()));
}

}  // namespace

void scoria_write_onnx(WriteRequest& request) try {
  ::onnx::ModelProto model;
  if (const auto status = ::onnx::OnnxParser::Parse(model, request.text.c_str()); !status.IsOK())
    throw std::runtime_error(status.ErrorMessage());
  for (const Initializer& given : request.initializers)
    describe(given, request.weights_name, *model.mutable_graph()->add_initializer());
  for (const auto& [key, value] : request.metadata) set(model.add_metadata_props(), key, value);
  std::ofstream file(request.file, std::ios::binary);
  if (!model.SerializeToOstream(&file) || !file.flush()) throw std::runtime_error("it cannot be written");
  ::onnx::checker::check_model(request.file);
} catch (const std::exception& fault) {
  request.error = fault.what();
}

}  // namespace scoria::onnx
