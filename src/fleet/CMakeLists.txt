scoria_library(fleet scoria_base)
get_filename_component(toolchain "${CMAKE_CXX_COMPILER}" DIRECTORY)
set_source_files_properties(ranks.cpp PROPERTIES COMPILE_DEFINITIONS SCORIA_BUILD_MPIRUN="${toolchain}/mpirun")
