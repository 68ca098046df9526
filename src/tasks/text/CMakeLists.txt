scoria_library(text scoria_train)
