add_executable(miss-cost EXCLUDE_FROM_ALL misses.c)
target_link_libraries(miss-cost PRIVATE snug_core simgpu)
