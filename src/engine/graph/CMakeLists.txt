scoria_library(graph scoria_base)
