scoria_tests(train scoria_train)
