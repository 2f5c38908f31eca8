file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(simgpu SHARED ${sources} ${PROJECT_SOURCE_DIR}/allocator/base/amount.c)
target_include_directories(simgpu PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/allocator)
target_link_libraries(simgpu PUBLIC cuda_header PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(simgpu PRIVATE -Wl,-Bsymbolic-functions)
set_target_properties(simgpu PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulator)

if(SNUG_RUNTIME_STAND_IN)
  add_subdirectory(runtime)
endif()
