scoria_library(nn scoria_graph)
