larder_test(programs larder_compute_stretch larder_loader larder_test_support gpu_tier_rig
            larder_cuda_shim)
