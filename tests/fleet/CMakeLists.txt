scoria_tests(fleet scoria_fleet)
