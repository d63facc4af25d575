larder_library(store USES larder_program larder_wire PRIVATE Boost::headers
               APART bookkeeping.cc client.cc loan.cc segment.cc sequence_layout.cc signal.cc
                     weight_store.cc)
set_source_files_properties(budget.cc PROPERTIES COMPILE_DEFINITIONS
                                                 LARDER_HAS_GPU=$<OR:$<BOOL:${LARDER_HAS_CUDA}>,$<BOOL:${LARDER_HAS_VULKAN}>>)
