scoria_tests(train)
