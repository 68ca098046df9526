# The stock recipes are modules like any other, built ahead.
file(GLOB stock CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp rec/*.cpp bench/*.cpp)
foreach(file ${stock})
  get_filename_component(name ${file} NAME_WE)
  get_filename_component(folder ${file} DIRECTORY)
  set(target recipe_${folder}${name})
  add_library(${target} MODULE ${file})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/include")
  # Unoptimized, as a user's copy is, so that the two give the same constants to the last bit.
  target_compile_options(${target} PRIVATE -O0 "-ffile-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}/="
                                           "-ffile-prefix-map=${PROJECT_SOURCE_DIR}/include/=")
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${SCORIA_MODULE_DIR}/${folder}" OUTPUT_NAME ${name} PREFIX "")
  scoria_install(${target} lib/scoria/${folder})
  add_dependencies(program ${target})
endforeach()

scoria_share(recipes/*.cpp)
scoria_share(recipes/rec/*.cpp)
scoria_share(recipes/bench/*)
scoria_share(recipes/examples/*.cpp)
scoria_share(include/scoria/*.h)

# Built with the tests, for the compiler's warnings and the linter.
file(GLOB examples CONFIGURE_DEPENDS examples/*.cpp)
add_library(recipe_examples OBJECT ${examples})
target_include_directories(recipe_examples PRIVATE "${PROJECT_SOURCE_DIR}/include")
