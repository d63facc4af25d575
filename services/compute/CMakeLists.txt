larder_add_folders()
larder_library(compute USES larder_compute_gpu larder_compute_drafts larder_compute_grammar
                            larder_compute_stretch larder_compute_towers larder_swap
               APART service.cc)
larder_program(larder-compute larder_compute)
target_link_libraries(larder-compute PRIVATE larder_gpu_cards larder_cuda)
