scoria_library(workload scoria_train)
