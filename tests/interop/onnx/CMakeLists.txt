find_package(onnxruntime REQUIRED)
scoria_tests(onnx scoria_huggingface scoria_paddlerec onnxruntime::onnxruntime)
