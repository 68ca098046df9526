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

  # The linker keeps the first copy of a template that it meets, so optimized code goes before the rest.
  file(CONFIGURE OUTPUT templates.cpp CONTENT [[
#include <string>
#include <vector>
template class std::basic_string<char>;
template class std::basic_string_view<char>;
template class std::vector<double>;
template class std::vector<long>;
template class std::vector<std::string>;
]])
  add_library(scoria_templates STATIC "${PROJECT_BINARY_DIR}/templates.cpp")
  set(first "")
  foreach(name templates compiler graph base)
    string(APPEND first "$<TARGET_FILE:scoria_${name}>,")
  endforeach()
  foreach(program scoria test_support)
    target_link_options(${program} PUBLIC "LINKER:--whole-archive,${first}--no-whole-archive")
    add_dependencies(${program} scoria_templates)
  endforeach()
  set_target_properties(scoria PROPERTIES LINK_LIBRARY_OVERRIDE_scoria_graph DEFAULT)  # Already linked whole.

  # No sanitizer watches a kernel, so the tests take those that the release build's have compiled.
  set(kernels "${PROJECT_SOURCE_DIR}/build/test-home/kernels")
  file(MAKE_DIRECTORY "${kernels}" "${PROJECT_BINARY_DIR}/test-home")
  file(CREATE_LINK "${kernels}" "${PROJECT_BINARY_DIR}/test-home/kernels" SYMBOLIC)
endfunction()
