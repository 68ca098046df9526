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
