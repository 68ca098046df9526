pkg_check_modules(table_writers REQUIRED IMPORTED_TARGET parquet zlib)
scoria_tests(rec scoria_rec PkgConfig::table_writers)
