scoria_library(research scoria_text)
scoria_share(templates/*.md)
