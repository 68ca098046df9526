scoria_tests(bench scoria_bench)

# A test has scoria compile it. This is for the compiler's warnings and the linter.
add_library(ant_replay OBJECT ant/replay.cpp)
target_include_directories(ant_replay PRIVATE "${PROJECT_SOURCE_DIR}/include")
