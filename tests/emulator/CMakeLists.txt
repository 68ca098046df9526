# The emulated GPU: one library under the names of the vendors', and a compiler that builds kernels for it.
find_package(Boost CONFIG REQUIRED COMPONENTS context)
set(folder "${PROJECT_BINARY_DIR}/emulator")

add_library(emulated_gpu SHARED ccl.cpp drivers.cpp gemm.cpp hopper.cpp instructions.cpp nvml.cpp runtime.cpp
                                workgroup.cpp)
target_include_directories(emulated_gpu PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(emulated_gpu PRIVATE Boost::context ${CMAKE_DL_LIBS})
set_target_properties(emulated_gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${folder}")
file(MAKE_DIRECTORY "${folder}/drivers" "${folder}/gemm")
foreach(name drivers/libamdhip64.so.7 drivers/libhsa-runtime64.so.1 drivers/libcuda.so.1 drivers/libnvidia-ml.so.1
             drivers/librccl.so.1 drivers/libnccl.so.2 gemm/libhipblaslt.so.1 gemm/librocblas.so.5 gemm/libcublasLt.so.13)
  file(CREATE_LINK ../libemulated_gpu.so "${folder}/${name}" SYMBOLIC)
endforeach()

add_executable(emulated_compiler compiler.cpp)
target_compile_definitions(emulated_compiler PRIVATE REAL_COMPILER="${CMAKE_CXX_COMPILER}"
                                                     EMULATED_BUILTINS="${CMAKE_CURRENT_SOURCE_DIR}/builtins.h")
set_target_properties(emulated_compiler PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${folder}")

# Planted faults for CPU ranks. It takes only MPI's header, so that preloading it loads nothing else.
add_library(mpi_faults SHARED mpi_faults.cpp)
target_include_directories(mpi_faults PRIVATE "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
target_include_directories(mpi_faults SYSTEM PRIVATE ${mpi_INCLUDE_DIRS})
target_link_libraries(mpi_faults PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(mpi_faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${folder}")

# The sanitizers cannot follow fibers, and it is the program that they are for.
foreach(target emulated_gpu emulated_compiler mpi_faults)
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
endforeach()
add_dependencies(test_support emulated_gpu emulated_compiler mpi_faults)

# The kernels' headers as each family has them, for the compiler's warnings, the linter and the checks on banks.
foreach(family amd/cdna:gfx942:9 amd/cdna:gfx950:9 amd/rdna3:gfx1100:11 amd/rdna4:gfx1201:12 amd/gfx125:gfx1250:12
               amd/amd_fma:gfx1030:10 nvidia/ampere:sm_90:0)
  string(REPLACE ":" ";" parts ${family})
  list(POP_FRONT parts header target generation)
  add_library(kernels_${target} OBJECT kernel_headers.cpp)
  target_include_directories(kernels_${target} PRIVATE "${PROJECT_SOURCE_DIR}/kernels")
  target_compile_options(kernels_${target} PRIVATE -O0 -fno-sanitize=all -Wno-psabi -Wno-bitwise-conditional-parentheses)
  target_compile_definitions(kernels_${target} PRIVATE FAMILY_HEADER="${header}.h" EMULATED_TARGET="${target}")
  if(generation)
    target_compile_definitions(kernels_${target} PRIVATE EMULATED_AMD __${target}__ __GFX${generation}__)
  else()
    target_compile_definitions(kernels_${target} PRIVATE __CUDA_ARCH__=900)
  endif()
endforeach()
