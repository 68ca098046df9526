scoria_tests(doctor)
