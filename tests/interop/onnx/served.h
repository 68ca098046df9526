#pragma once

#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include "engine/graph/interpreter.h"
#include "support/support.h"

namespace scoria {

// An exported folder, run by ONNX Runtime.
class Served {
 public:
  explicit Served(const Path& folder)
      : session_(environment_, (folder / "model.onnx").c_str(), Ort::SessionOptions()) {}

  // The first free axis of each input is `rows` long, and a second has the rest.
  NamedValues run(const NamedValues& given, int64_t rows) {
    const std::vector<std::string> inputs = session_.GetInputNames(), outputs = session_.GetOutputNames();
    Ort::IoBinding binding(session_);
    for (size_t i = 0; i < inputs.size(); ++i)
      binding.BindInput(inputs[i].c_str(), tensor_of(given.at(inputs[i]), i, rows));
    for (const std::string& name : outputs)
      binding.BindOutput(name.c_str(), Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault));
    session_.Run({}, binding);
    NamedValues results;
    for (size_t i = 0; const Ort::Value& result : binding.GetOutputValues()) {
      Values& values = results[outputs[i++]];
      for (int64_t k = 0; std::cmp_less(k, result.GetTensorTypeAndShapeInfo().GetElementCount()); ++k)
        values.push_back(load_element(dtype_of(result), result.GetTensorRawData(), k));
    }
    return results;
  }

 private:
  static DType dtype_of(const Ort::Value& x) {
    return x.GetTensorTypeAndShapeInfo().GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT ? DType::f32
                                                                                                 : DType::i64;
  }

  Ort::Value tensor_of(const Values& values, size_t input, int64_t rows) const {
    const Ort::TypeInfo type = session_.GetInputTypeInfo(input);
    Dims shape = type.GetTensorTypeAndShapeInfo().GetShape();
    EXPECT_EQ(std::exchange(shape[0], rows), -1);
    std::ranges::replace(shape, -1, std::ssize(values) / -product(shape));
    Ort::Value x = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size(),
                                            type.GetTensorTypeAndShapeInfo().GetElementType());
    EXPECT_EQ(product(shape), values.size());
    for (int64_t k = 0; k < product(shape); ++k)
      store_element(dtype_of(x), x.GetTensorMutableRawData(), k, values.at(k));
    return x;
  }

  Ort::Env environment_{ORT_LOGGING_LEVEL_ERROR};
  Ort::Session session_;
};

inline auto IsWithin(double tolerance, const Values& expected) {  // NOLINT(readability-identifier-naming): a matcher.
  return testing::Pointwise(testing::DoubleNear(tolerance), expected);
}

}  // namespace scoria
