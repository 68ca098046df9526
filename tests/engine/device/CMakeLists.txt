scoria_tests(device)
