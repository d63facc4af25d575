larder_library(cli_swapping OPTIMISE -Og USES larder_cli_supervisor larder_swap larder_tls)
