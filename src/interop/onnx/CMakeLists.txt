scoria_library(onnx scoria_text)

find_package(ONNX REQUIRED)
scoria_module(onnx_library library/library.cpp ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
