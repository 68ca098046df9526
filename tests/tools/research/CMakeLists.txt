scoria_tests(research scoria_research)

add_library(train_hook MODULE hook/hook.cpp)
target_compile_options(train_hook PRIVATE -fno-sanitize=all)
target_link_options(train_hook PRIVATE -fno-sanitize=all)
add_dependencies(test_research train_hook)
target_compile_definitions(test_research PRIVATE TRAIN_HOOK="$<TARGET_FILE:train_hook>")
