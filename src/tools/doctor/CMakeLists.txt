scoria_library(doctor scoria_text)
