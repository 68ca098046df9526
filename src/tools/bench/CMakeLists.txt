scoria_library(bench scoria_report scoria_fleet)
scoria_share(suites/bench/*.yaml)
add_subdirectory(workload)
