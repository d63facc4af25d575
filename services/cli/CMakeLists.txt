larder_add_folders()

larder_library(cli OPTIMISE -O1 USES larder_cli_benchmark larder_cli_client larder_cli_conversion
                             larder_cli_diagnosis larder_cli_hub larder_cli_launching
                             larder_cli_mirroring larder_cli_planning larder_cli_steward larder_cli_swapping
                             larder_policy larder_roster larder_store larder_text)
larder_program(larder larder_cli)
