pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
scoria_library(base fmt::fmt nlohmann_json::nlohmann_json PkgConfig::xxhash Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(environment.cpp PROPERTIES COMPILE_DEFINITIONS SCORIA_BUILD_COMPILER="${CMAKE_CXX_COMPILER}")
