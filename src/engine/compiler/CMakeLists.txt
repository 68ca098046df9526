scoria_library(compiler scoria_graph scoria_fleet)
scoria_add_folder(scoria_compiler gpu)
scoria_add_folder(scoria_compiler parallel)

# Kernels are built at run time, from these headers.
scoria_share(kernels/*/*.h)
