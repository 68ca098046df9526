# scoria_add_folder(TARGET FOLDER): the folder's .cpp files, compiled as one unit, since most of a short file's time goes
# to the headers that all of them share. Each also compiles alone, which `./x lint --full` checks.
function(scoria_add_folder target folder)
  cmake_path(ABSOLUTE_PATH folder NORMALIZE)
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  file(RELATIVE_PATH group "${PROJECT_SOURCE_DIR}" "${folder}")
  string(MAKE_C_IDENTIFIER "${group}" group)
  target_sources(${target} PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

# scoria_library(NAME LIBRARY...): the .cpp files of the current folder, as the target scoria_NAME.
function(scoria_library name)
  add_library(scoria_${name} STATIC)
  scoria_add_folder(scoria_${name} .)
  target_include_directories(scoria_${name} PUBLIC "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(scoria_${name} PUBLIC ${ARGN})
endfunction()

# scoria_tests(NAME LIBRARY...): the .cpp files of the current folder, as the test program test_NAME.
function(scoria_tests name)
  add_executable(test_${name})
  scoria_add_folder(test_${name} .)
  target_compile_options(test_${name} PRIVATE -O0)
  target_link_libraries(test_${name} PRIVATE test_support ${ARGN})
  gtest_discover_tests(test_${name} TEST_PREFIX "${name}." DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       NO_PRETTY_VALUES PROPERTIES TIMEOUT 900)
endfunction()

# scoria_install(TARGET FOLDER): installs it there, seeking its libraries in the prefix's lib alone.
function(scoria_install target folder)
  file(RELATIVE_PATH to_lib "/${folder}" /lib)
  install(TARGETS ${target} DESTINATION ${folder})
  # The compiler adds its own lib folder to every search path, and INSTALL_RPATH would keep that.
  set(file "\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${folder}/$<TARGET_FILE_NAME:${target}>")
  install(CODE "file(RPATH_SET FILE \"${file}\" NEW_RPATH [[$ORIGIN/${to_lib}]])")
endfunction()

# scoria_module(NAME SOURCE LIBRARY...): lib/scoria/NAME.so, which the program loads when it needs it.
function(scoria_module name source)
  add_library(scoria_${name} MODULE ${source})
  target_include_directories(scoria_${name} PRIVATE "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(scoria_${name} PRIVATE ${ARGN})
  set_target_properties(scoria_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${SCORIA_MODULE_DIR}" OUTPUT_NAME ${name} PREFIX "")
  scoria_install(scoria_${name} lib/scoria)
  add_dependencies(program scoria_${name})
endfunction()

# scoria_share(PATTERN): copies the project's files that match to the same place under share/scoria.
function(scoria_share pattern)
  file(GLOB files CONFIGURE_DEPENDS LIST_DIRECTORIES false RELATIVE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/${pattern}")
  foreach(file ${files})
    configure_file("${PROJECT_SOURCE_DIR}/${file}" "${SCORIA_SHARE_DIR}/${file}" COPYONLY)
  endforeach()
endfunction()
