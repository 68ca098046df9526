# Only SQLite's header is used here. It is loaded on demand, since it brings 39 MB of ICU with it.
pkg_check_modules(sqlite REQUIRED sqlite3)
scoria_library(jobs scoria_report scoria_fleet)
set_source_files_properties(history.cpp PROPERTIES COMPILE_DEFINITIONS SCORIA_SQLITE="${sqlite_LIBDIR}/libsqlite3.so.0")
