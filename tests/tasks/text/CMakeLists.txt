scoria_tests(text scoria_text)
