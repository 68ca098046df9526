scoria_library(report scoria_data scoria_fleet)
