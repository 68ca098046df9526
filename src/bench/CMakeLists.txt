scoria_library(bench scoria_report)
scoria_share(suites/bench/*.yaml)
add_subdirectory(workload)
