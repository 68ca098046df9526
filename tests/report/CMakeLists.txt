scoria_tests(report scoria_report)
