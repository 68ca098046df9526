# Only SQLite's header is used here. It is loaded on demand, since it brings 39 MB of ICU with it.
pkg_check_modules(sqlite REQUIRED sqlite3)
scoria_library(jobs scoria_report scoria_fleet)
