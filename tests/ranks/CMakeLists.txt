scoria_tests(ranks)

# What the tests run as ranks.
add_executable(rank_member member/main.cpp member/attention.cpp member/cases.cpp)
target_include_directories(rank_member PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(rank_member PRIVATE scoria_runtime)
add_dependencies(rank_member scoria_mpi)
add_dependencies(test_ranks rank_member)
