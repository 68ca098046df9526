scoria_library(paddlerec scoria_rows)
