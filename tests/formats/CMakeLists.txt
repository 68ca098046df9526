scoria_tests(formats scoria_jobs scoria_train)
