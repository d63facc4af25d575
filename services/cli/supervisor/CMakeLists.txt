larder_library(cli_supervisor OPTIMISE -Og USES larder_cli_terminal larder_store larder_swap)
