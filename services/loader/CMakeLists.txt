larder_library(loader USES larder_mirror larder_policy larder_store PRIVATE PkgConfig::uring)
larder_program(larder-loader larder_loader)
