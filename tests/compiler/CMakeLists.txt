scoria_tests(compiler)
