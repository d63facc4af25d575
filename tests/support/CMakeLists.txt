larder_library(test_support COLD USES larder_store)
