pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
find_package(Boost CONFIG REQUIRED)
scoria_library(base Boost::headers fmt::fmt nlohmann_json::nlohmann_json PkgConfig::xxhash Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(environment.cpp PROPERTIES COMPILE_DEFINITIONS SCORIA_VERSION="${PROJECT_VERSION}")

# A built program finds its compiler through this file. An installed one has it in its own prefix.
file(CONFIGURE OUTPUT "${SCORIA_MODULE_DIR}/toolchain" CONTENT "${CMAKE_PREFIX_PATH}\n")
