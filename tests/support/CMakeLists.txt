add_library(test_support STATIC)
scoria_add_folder(test_support .)
target_include_directories(test_support PUBLIC "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(test_support PUBLIC scoria_nn scoria_runtime GTest::gtest GTest::gmock)
set_source_files_properties(support.cpp PROPERTIES COMPILE_DEFINITIONS SCORIA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Tests run the program, and load its modules.
add_dependencies(test_support program)
