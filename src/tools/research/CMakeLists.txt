scoria_library(research scoria_report scoria_train scoria_fleet)
scoria_share(templates/*.md)
