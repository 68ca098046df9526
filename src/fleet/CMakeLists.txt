scoria_library(fleet scoria_base)
