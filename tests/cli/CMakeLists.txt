scoria_tests(cli)
