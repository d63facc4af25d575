larder_test(thread_pool Threads::Threads)
# The pool's source and not its library, so that `scripts/tsan --quick` builds nothing else.
target_sources(thread_pool_test PRIVATE
               ${PROJECT_SOURCE_DIR}/services/compute/runtime/thread_pool.cc)
target_include_directories(thread_pool_test PRIVATE ${PROJECT_SOURCE_DIR})
