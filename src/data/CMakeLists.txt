pkg_check_modules(text_libraries REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc libzstd zlib libcurl)
scoria_library(data scoria_base nlohmann_json::nlohmann_json PkgConfig::text_libraries)

# A module of its own, loaded on demand: Arrow brings more than a hundred libraries with it.
pkg_check_modules(parquet REQUIRED IMPORTED_TARGET parquet)
add_library(scoria_parquet MODULE parquet/parquet.cpp)
target_include_directories(scoria_parquet PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(scoria_parquet PRIVATE PkgConfig::parquet)
set_target_properties(scoria_parquet PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${SCORIA_MODULE_DIR}" OUTPUT_NAME parquet PREFIX "")
add_dependencies(program scoria_parquet)
