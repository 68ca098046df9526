pkg_check_modules(text_libraries REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc libzstd zlib)
# Only libcurl's header is used here. It is loaded on demand, since its libraries come to 48 MB.
pkg_check_modules(curl REQUIRED libcurl)
find_library(iconv iconv REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(yaml-cpp REQUIRED)
scoria_library(data scoria_base scoria_jinja tomlplusplus::tomlplusplus yaml-cpp::yaml-cpp nlohmann_json::nlohmann_json PkgConfig::text_libraries ${iconv})

# Loaded on demand: Arrow brings more than a hundred libraries with it.
pkg_check_modules(parquet REQUIRED IMPORTED_TARGET parquet)
scoria_module(parquet parquet/parquet.cpp PkgConfig::parquet nlohmann_json::nlohmann_json)
target_sources(scoria_parquet PRIVATE parquet/table.cpp)
pkg_check_modules(arrow_csv REQUIRED IMPORTED_TARGET arrow-csv)
scoria_module(csv csv/csv.cpp PkgConfig::arrow_csv)
pkg_check_modules(sentencepiece REQUIRED IMPORTED_TARGET sentencepiece protobuf-lite)
scoria_module(sentencepiece sentencepiece/sentencepiece.cpp PkgConfig::sentencepiece nlohmann_json::nlohmann_json)
