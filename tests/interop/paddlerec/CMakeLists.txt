pkg_check_modules(table_writers REQUIRED IMPORTED_TARGET parquet zlib)
scoria_tests(paddlerec scoria_paddlerec PkgConfig::table_writers)
