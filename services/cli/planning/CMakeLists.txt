larder_library(cli_planning OPTIMISE -Og USES larder_cli_benchmark)
