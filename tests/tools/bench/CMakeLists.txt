scoria_tests(bench scoria_bench)
