# It links to the simulator only to name libcuda.so.1 as a dependency; see entry_points.c.
add_library(snugshim SHARED allocators.c blocks.c entry_points.c pools.c streams.c)
target_include_directories(snugshim PRIVATE ${PROJECT_SOURCE_DIR}/allocator)
target_link_libraries(snugshim PRIVATE snug -Wl,--no-as-needed simgpu Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(snugshim PRIVATE -Wl,-z,nodelete -Wl,-z,norelro)
set_target_properties(snugshim PROPERTIES PREFIX snug- OUTPUT_NAME libcuda SUFFIX .so.1
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(SKBUILD)
  install(TARGETS snugshim LIBRARY DESTINATION snugalloc)
endif()
