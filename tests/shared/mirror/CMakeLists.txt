larder_test(mirror larder_mirror)
