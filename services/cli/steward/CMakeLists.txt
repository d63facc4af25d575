larder_library(cli_steward OPTIMISE -Og USES larder_cli_hub larder_cli_supervisor larder_roster)
