file(GLOB reader_sources CONFIGURE_DEPENDS trace/*.c)
# A report names sites and finds growth with the allocator's own code.
set(shared base/amount.c base/libc.c base/lock.c base/messages.c
    insight/growth.c insight/holders.c insight/sites.c insight/wording.c)
list(TRANSFORM shared PREPEND ${PROJECT_SOURCE_DIR}/allocator/)
add_library(trace_reader STATIC ${reader_sources} ${shared})
target_link_libraries(trace_reader PUBLIC cuda_header)
target_include_directories(trace_reader PUBLIC trace ${PROJECT_SOURCE_DIR}/allocator ${PROJECT_SOURCE_DIR}/include)

foreach(tool replay report)
  file(GLOB sources CONFIGURE_DEPENDS ${tool}/*.c)
  add_executable(snug-${tool} ${sources})
  target_include_directories(snug-${tool} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/simulator)
  target_link_libraries(snug-${tool} PRIVATE trace_reader cuda_header Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(snug-${tool} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
