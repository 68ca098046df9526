scoria_library(validate scoria_torchtitan)
scoria_share(suites/*)
