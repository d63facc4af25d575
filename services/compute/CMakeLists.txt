larder_add_folders()
larder_library(compute USES larder_compute_experts larder_compute_drafts larder_compute_grammar
                            larder_compute_stretch larder_compute_swap
               APART service.cc)
larder_program(larder-compute larder_compute)
target_link_libraries(larder-compute PRIVATE larder_cuda_device)
