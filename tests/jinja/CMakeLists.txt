scoria_tests(jinja scoria_jinja)
