larder_library(loader USES larder_mirror larder_policy larder_store PRIVATE PkgConfig::uring
               APART adoption.cc expert_cache.cc lender.cc repacker.cc service.cc)
larder_program(larder-loader larder_loader)
