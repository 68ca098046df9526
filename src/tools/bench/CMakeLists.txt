scoria_library(bench scoria_milabench)
scoria_share(suites/bench/*.yaml)
