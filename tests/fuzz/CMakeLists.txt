# The folders that hold parsers are compiled again, instrumented. They then take the place of their libraries.
add_library(fuzzed_code OBJECT EXCLUDE_FROM_ALL)
set(libraries scoria_base)
foreach(folder base fleet jinja data report train tasks/text tasks/rows interop/huggingface interop/torchtitan
               interop/paddlerec interop/milabench tools/doctor tools/jobs tools/research tools/validate tools/bench)
  cmake_path(GET folder FILENAME name)
  scoria_add_folder(fuzzed_code "${PROJECT_SOURCE_DIR}/src/${folder}")
  list(APPEND libraries scoria_${name})
endforeach()
foreach(file engine/compiler/gpu/resources engine/compiler/parallel/schedule engine/graph/serialize)
  target_sources(fuzzed_code PRIVATE "${PROJECT_SOURCE_DIR}/src/${file}.cpp")
endforeach()
target_compile_definitions(fuzzed_code PRIVATE SCORIA_VERSION="${PROJECT_VERSION}")
target_link_libraries(fuzzed_code PUBLIC ${libraries})
# The linter has seen these files already.
set_target_properties(fuzzed_code PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_library(mutation OBJECT EXCLUDE_FROM_ALL mutate/mutation.cpp)
target_link_libraries(mutation PUBLIC scoria_base)
target_include_directories(mutation PUBLIC "${PROJECT_SOURCE_DIR}/tests")

add_executable(fuzz EXCLUDE_FROM_ALL)
scoria_add_folder(fuzz .)
target_link_libraries(fuzz PRIVATE fuzzed_code mutation)
target_include_directories(fuzz PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_compile_definitions(fuzz PRIVATE SCORIA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(fuzzed_code PUBLIC -O0 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
# The single files' code is also in their folders' libraries, where it comes second.
target_link_options(fuzz PRIVATE -fsanitize=fuzzer,address,undefined LINKER:--allow-multiple-definition)

add_executable(mutate EXCLUDE_FROM_ALL mutate/main.cpp)
target_link_libraries(mutate PRIVATE mutation)
# The readers load the program's modules, such as those of CSV and Parquet.
add_dependencies(fuzz mutate program)
