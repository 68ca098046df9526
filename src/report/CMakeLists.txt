scoria_library(report scoria_data)
