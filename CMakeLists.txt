cmake_minimum_required(VERSION 3.28)
project(scoria VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_LINKER_TYPE LLD)

# Programs find their files at share/scoria and lib/scoria, in the build folder as in an installation.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
set(SCORIA_SHARE_DIR "${PROJECT_BINARY_DIR}/share/scoria")
set(SCORIA_MODULE_DIR "${PROJECT_BINARY_DIR}/lib/scoria")

add_compile_options(-Wall -Wextra -Wshadow -Werror -Wno-missing-field-initializers)
# Vector code reads the same memory as floats and as words.
add_compile_options(-fno-strict-aliasing)
add_link_options(LINKER:--as-needed)
include(cmake/sanitizers.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

include(cmake/targets.cmake)

# The program with every file that it loads. `./x run` builds this alone.
add_custom_target(program)
add_custom_target(commit ALL "${CMAKE_COMMAND}" "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DFILE=${SCORIA_SHARE_DIR}/commit"
                  -P "${PROJECT_SOURCE_DIR}/cmake/commit.cmake")
add_dependencies(program commit)

file(GLOB lists CONFIGURE_DEPENDS src/*/CMakeLists.txt src/engine/*/CMakeLists.txt src/tasks/*/CMakeLists.txt
     src/interop/*/CMakeLists.txt src/tools/*/CMakeLists.txt)
foreach(list ${lists})
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()
add_subdirectory(recipes)
add_subdirectory(tools)

enable_testing()
add_subdirectory(tests)
scoria_hasten_sanitized_build()

install(DIRECTORY "${SCORIA_SHARE_DIR}" DESTINATION share)
install(DIRECTORY docs DESTINATION share/scoria)
install(FILES README.md LICENSE DESTINATION share/scoria)
