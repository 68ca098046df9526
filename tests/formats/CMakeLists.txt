scoria_tests(formats scoria_jobs scoria_text)

# For the linter. The tests have the program compile them.
file(GLOB frozen CONFIGURE_DEPENDS */*.cpp)
add_library(frozen_recipes OBJECT EXCLUDE_FROM_ALL ${frozen})
target_include_directories(frozen_recipes PRIVATE "${PROJECT_SOURCE_DIR}/include")
