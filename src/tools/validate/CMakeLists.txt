scoria_library(validate scoria_pretrain)
scoria_share(suites/*)
