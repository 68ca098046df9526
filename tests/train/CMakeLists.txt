scoria_tests(train scoria_text)
