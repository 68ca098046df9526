scoria_library(rec scoria_report scoria_train)
