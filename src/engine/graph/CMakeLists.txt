scoria_library(graph scoria_base)
scoria_add_folder(scoria_graph ops)
