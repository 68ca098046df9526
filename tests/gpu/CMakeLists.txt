scoria_tests(gpu)
