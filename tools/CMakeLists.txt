# The starter corpus is CMake's manual, which the toolchain brings along.
add_executable(pack_starter pack_starter.cpp)
target_link_libraries(pack_starter PRIVATE scoria_data)

get_filename_component(share "${CMAKE_ROOT}" DIRECTORY)
# Some conda-forge builds of CMake keep the documents under their build machine's path.
file(GLOB_RECURSE licences "${share}/doc/cmake*/LICENSE.rst" "${share}/../home/conda/LICENSE.rst")
if(NOT licences)
  message(FATAL_ERROR "CMake's LICENSE.rst, which must go with the starter corpus, is not under ${share}/..")
endif()
list(GET licences 0 licence)
configure_file("${licence}" "${SCORIA_SHARE_DIR}/starter/LICENSE.rst" COPYONLY)

set(starter "${SCORIA_SHARE_DIR}/starter/starter.jsonl.zst")
add_custom_command(OUTPUT "${starter}" COMMAND pack_starter "${CMAKE_ROOT}/Help" "${starter}" VERBATIM)
add_custom_target(starter ALL DEPENDS "${starter}")
add_dependencies(program starter)
