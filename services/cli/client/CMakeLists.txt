larder_library(cli_client OPTIMISE -Og USES larder_cli_http larder_cli_supervisor larder_tls larder_wire
                          PRIVATE larder_roster PkgConfig::crypto PkgConfig::edit)
