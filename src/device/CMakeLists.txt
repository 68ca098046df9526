find_package(hwy REQUIRED)
scoria_library(device scoria_compiler hwy::hwy)
file(GLOB sources CONFIGURE_DEPENDS cpu/*.cpp gpu/*.cpp)
target_sources(scoria_device PRIVATE ${sources})

# Loaded on demand: oneDNN is 75 MB, and only AMX needs it.
find_package(dnnl REQUIRED)
scoria_module(onednn cpu/onednn/onednn.cpp DNNL::dnnl)

# Loaded on demand: only a job of several ranks needs MPI.
pkg_check_modules(mpi REQUIRED IMPORTED_TARGET ompi-c)
scoria_module(mpi mpi/transport.cpp PkgConfig::mpi)
