find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(support)
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt engine/*/CMakeLists.txt tasks/*/CMakeLists.txt interop/*/CMakeLists.txt
     tools/*/CMakeLists.txt)
foreach(list ${lists})
  get_filename_component(folder "${list}" DIRECTORY)
  if(NOT folder MATCHES "/support$")
    add_subdirectory("${folder}")
  endif()
endforeach()
