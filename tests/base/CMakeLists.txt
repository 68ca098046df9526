scoria_tests(base scoria_base)
