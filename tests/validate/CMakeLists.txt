scoria_tests(validate)
