find_package(CLI11 REQUIRED)
add_executable(scoria)
scoria_add_folder(scoria .)
target_link_libraries(scoria PRIVATE CLI11::CLI11)
target_link_libraries(scoria PRIVATE scoria_kit scoria_doctor scoria_jobs scoria_research scoria_validate scoria_paddlerec scoria_bench scoria_synthetic)
# In a bundle, the libraries lie beside the program, and come before the toolchain's.
target_link_options(scoria PRIVATE "LINKER:-rpath,$ORIGIN/../lib")
# Recipes find the whole public API in the program that loads them.
set_target_properties(scoria PROPERTIES ENABLE_EXPORTS ON LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,scoria_graph,scoria_nn,scoria_rows,scoria_synthetic")
add_dependencies(program scoria)
scoria_install(scoria bin)

scoria_share(examples/*)
scoria_share(templates/completion.*)
set(scripts "${PROJECT_SOURCE_DIR}/templates/completion")
install(FILES "${scripts}.bash" DESTINATION share/bash-completion/completions RENAME scoria)
install(FILES "${scripts}.zsh" DESTINATION share/zsh/site-functions RENAME _scoria)
install(FILES "${scripts}.fish" DESTINATION share/fish/vendor_completions.d RENAME scoria.fish)
