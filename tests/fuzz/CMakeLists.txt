add_library(mutation OBJECT EXCLUDE_FROM_ALL mutate/mutation.cpp)
target_link_libraries(mutation PUBLIC scoria_base)
target_include_directories(mutation PUBLIC "${PROJECT_SOURCE_DIR}/tests")

add_executable(mutate EXCLUDE_FROM_ALL mutate/main.cpp)
target_link_libraries(mutate PRIVATE mutation)

function(scoria_fuzzer fuzzer optimization)
  # The folders that hold parsers are compiled again, instrumented. They then take the place of their libraries.
  set(code ${fuzzer}_code)
  add_library(${code} OBJECT EXCLUDE_FROM_ALL)
  set(libraries scoria_base)
  foreach(folder base fleet jinja data report train tasks/text tasks/rows interop/huggingface interop/torchtitan
                 interop/paddlerec interop/milabench tools/doctor tools/jobs tools/research tools/validate tools/bench)
    cmake_path(GET folder FILENAME name)
    scoria_add_folder(${code} "${PROJECT_SOURCE_DIR}/src/${folder}")
    list(APPEND libraries scoria_${name})
  endforeach()
  foreach(file engine/compiler/gpu/resources engine/compiler/parallel/schedule engine/graph/serialize)
    target_sources(${code} PRIVATE "${PROJECT_SOURCE_DIR}/src/${file}.cpp")
  endforeach()
  target_compile_definitions(${code} PRIVATE SCORIA_VERSION="${PROJECT_VERSION}")
  target_compile_options(${code} PUBLIC ${optimization} -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
                                        -fno-sanitize-recover=all)
  target_link_libraries(${code} PUBLIC ${libraries})
  # The linter has seen these files already.
  set_target_properties(${code} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

  add_executable(${fuzzer} EXCLUDE_FROM_ALL)
  scoria_add_folder(${fuzzer} .)
  target_link_libraries(${fuzzer} PRIVATE ${code} mutation)
  target_include_directories(${fuzzer} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_compile_definitions(${fuzzer} PRIVATE SCORIA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # The single files' code is also in their folders' libraries, where it comes second.
  target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer,address,undefined LINKER:--allow-multiple-definition)
  # The readers load the program's modules, such as those of CSV and Parquet.
  add_dependencies(${fuzzer} program)
endfunction()

# The seeded run is shorter than its build, and a timed run is worth as many inputs as it gets through.
scoria_fuzzer(fuzz -O0)
add_dependencies(fuzz mutate)
scoria_fuzzer(fuzz_timed -O1)
set_target_properties(fuzz_timed PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
