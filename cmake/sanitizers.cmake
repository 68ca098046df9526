set(SCORIA_SANITIZE "" CACHE STRING "Sanitizers to build with, as given to -fsanitize")
if(SCORIA_SANITIZE)
  add_compile_options(-fsanitize=${SCORIA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SCORIA_SANITIZE})
endif()

# Call it when all targets exist.
function(scoria_hasten_sanitized_build)
  if(NOT SCORIA_SANITIZE)
    return()
  endif()
  # Instrumented code is slow to optimize, and these compute little.
  foreach(name fleet report huggingface torchtitan milabench onnx jobs research validate bench doctor kit synthetic)
    target_compile_options(scoria_${name} PRIVATE -O0)
  endforeach()
  target_compile_options(scoria PRIVATE -O0)
  # Under TSan, protobuf's headers add a member to each message, which SentencePiece's library was built without.
  target_compile_options(scoria_sentencepiece PRIVATE -fno-sanitize=thread)

  # No sanitizer watches a kernel, so the tests take those that the release build's have compiled.
  set(kernels "${PROJECT_SOURCE_DIR}/build/test-home/kernels")
  file(MAKE_DIRECTORY "${kernels}" "${PROJECT_BINARY_DIR}/test-home")
  file(CREATE_LINK "${kernels}" "${PROJECT_BINARY_DIR}/test-home/kernels" SYMBOLIC)
endfunction()
