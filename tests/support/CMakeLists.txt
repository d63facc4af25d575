larder_library(test_support OPTIMISE -Og USES larder_store)
