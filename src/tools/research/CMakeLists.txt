scoria_library(research scoria_text scoria_paddlerec)
scoria_share(templates/*.md)
