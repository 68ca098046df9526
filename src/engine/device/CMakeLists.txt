find_package(hwy REQUIRED)
scoria_library(device scoria_compiler hwy::hwy)
scoria_add_folder(scoria_device cpu)
scoria_add_folder(scoria_device gpu)
# Each includes itself, once for each instruction set.
set_source_files_properties(cpu/simd.cpp cpu/int16_product.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Loaded on demand: oneDNN is 75 MB, and only AMX and convolutions need it.
find_package(dnnl REQUIRED)
scoria_module(onednn cpu/onednn/matmul.cpp DNNL::dnnl)
target_sources(scoria_onednn PRIVATE cpu/onednn/convolution.cpp)

# Loaded on demand: only a job of several ranks needs MPI.
pkg_check_modules(mpi REQUIRED IMPORTED_TARGET ompi-c)
scoria_module(mpi mpi/transport.cpp PkgConfig::mpi)
