# scoria_library(NAME LIBRARY...): the .cpp files of the current folder, as the target scoria_NAME.
function(scoria_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(scoria_${name} STATIC ${sources})
  target_include_directories(scoria_${name} PUBLIC "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(scoria_${name} PUBLIC ${ARGN})
endfunction()

# scoria_tests(NAME LIBRARY...): the .cpp files of the current folder, as the test program test_NAME.
function(scoria_tests name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE test_support ${ARGN})
  gtest_discover_tests(test_${name} TEST_PREFIX "${name}." DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       NO_PRETTY_VALUES PROPERTIES TIMEOUT 900)
endfunction()

# scoria_module(NAME SOURCE LIBRARY...): lib/scoria/NAME.so, which the program loads when it needs it.
function(scoria_module name source)
  add_library(scoria_${name} MODULE ${source})
  target_include_directories(scoria_${name} PRIVATE "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(scoria_${name} PRIVATE ${ARGN})
  set_target_properties(scoria_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${SCORIA_MODULE_DIR}" OUTPUT_NAME ${name} PREFIX "")
  add_dependencies(program scoria_${name})
endfunction()

# scoria_share(PATTERN): copies the project's files that match to the same place under share/scoria.
function(scoria_share pattern)
  file(GLOB files CONFIGURE_DEPENDS LIST_DIRECTORIES false RELATIVE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/${pattern}")
  foreach(file ${files})
    configure_file("${PROJECT_SOURCE_DIR}/${file}" "${SCORIA_SHARE_DIR}/${file}" COPYONLY)
  endforeach()
endfunction()
