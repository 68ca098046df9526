scoria_library(runtime scoria_device)
