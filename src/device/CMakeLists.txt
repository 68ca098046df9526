find_package(hwy REQUIRED)
find_package(dnnl REQUIRED)
scoria_library(device scoria_compiler hwy::hwy DNNL::dnnl)
