scoria_tests(graph)
