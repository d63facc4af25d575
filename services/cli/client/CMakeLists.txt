larder_library(cli_client OPTIMISE -Og USES larder_cli_http larder_cli_supervisor larder_wire
                          PRIVATE PkgConfig::crypto PkgConfig::edit)
