pkg_check_modules(parquet_writer REQUIRED IMPORTED_TARGET parquet)
find_library(iconv_library iconv REQUIRED)
scoria_tests(data scoria_data PkgConfig::parquet_writer ${iconv_library})
