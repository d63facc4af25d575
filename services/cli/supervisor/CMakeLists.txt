larder_library(cli_supervisor OPTIMISE -Og USES larder_cli_terminal larder_mirror larder_policy
               larder_store larder_swap)
