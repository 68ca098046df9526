scoria_library(compiler scoria_graph scoria_fleet)
file(GLOB sources CONFIGURE_DEPENDS gpu/*.cpp parallel/*.cpp)
target_sources(scoria_compiler PRIVATE ${sources})

# Kernels are built at run time, from these headers.
scoria_share(kernels/*.h)
