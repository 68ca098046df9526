scoria_library(bench scoria_report)
