pkg_check_modules(table_writers REQUIRED IMPORTED_TARGET parquet zlib)
scoria_tests(rec scoria_paddlerec PkgConfig::table_writers)
