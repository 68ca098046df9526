scoria_library(rows scoria_train)
