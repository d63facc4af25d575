larder_library(loader USES larder_mirror larder_policy larder_store larder_swap
               PRIVATE PkgConfig::uring
               APART adoption.cc arena_keeper.cc expert_cache.cc late_checks.cc lender.cc repacker.cc resizing.cc service.cc)
larder_program(larder-loader larder_loader)
