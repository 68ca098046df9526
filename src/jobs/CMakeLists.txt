find_package(tomlplusplus REQUIRED)
pkg_check_modules(sqlite REQUIRED IMPORTED_TARGET sqlite3)
scoria_library(jobs scoria_report scoria_fleet tomlplusplus::tomlplusplus PkgConfig::sqlite)
