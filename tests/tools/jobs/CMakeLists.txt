scoria_tests(jobs scoria_jobs)
