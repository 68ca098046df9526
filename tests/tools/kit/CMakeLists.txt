scoria_tests(kit)
