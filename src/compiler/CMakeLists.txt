scoria_library(compiler scoria_graph scoria_fleet)
file(GLOB gpu_sources CONFIGURE_DEPENDS gpu/*.cpp)
target_sources(scoria_compiler PRIVATE ${gpu_sources})

# Kernels are built at run time, from these headers.
scoria_share(kernels/*.h)
