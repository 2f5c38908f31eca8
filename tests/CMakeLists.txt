find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(test_support OBJECT support/support.c)
target_include_directories(test_support PUBLIC support)
target_link_libraries(test_support PUBLIC snug_core simgpu PkgConfig::CMOCKA)

file(GLOB units CONFIGURE_DEPENDS allocator/*/test_*.c simulator/test_*.c tools/test_*.c)
foreach(source ${units})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support snug_core trace_reader)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# TSan pauses for a second at each exit that leaves a thread behind, and this test has hundreds.
set_tests_properties(test_failures PROPERTIES ENVIRONMENT TSAN_OPTIONS=atexit_sleep_ms=0)

add_executable(stress allocator/stress.c)
target_link_libraries(stress PRIVATE snug simgpu Threads::Threads ${CMAKE_DL_LIBS})

function(add_stress name seed)
  add_test(NAME stress_${name} COMMAND stress simulated ${seed} 4 2500)
  set_tests_properties(stress_${name} PROPERTIES ENVIRONMENT
                       "SIMGPU_BYTES=1;SIMGPU_DEVICES=2;SIMGPU_SIZE=96MiB;SIMGPU_LAG=50;${ARGN}")
endfunction()
add_stress(aliasing 1)
add_stress(no_aliasing 2 SNUG_ALIASING=off)
add_stress(capped 3 SIMGPU_SIZE=40GiB SNUG_LIMIT=96MiB SNUG_PREALLOCATE=32MiB)
add_stress(roomy 4 SIMGPU_SIZE=8GiB SIMGPU_LAG=1000)
add_stress(segments 5 SIMGPU_VIRTUAL_MEMORY=0)
add_stress(overflow 9 SIMGPU_SIZE=40GiB SNUG_LIMIT=96MiB SNUG_OVERFLOW=64MiB SNUG_IDLE_RELEASE=0.001)
add_stress(small_reservations 6 SIMGPU_LARGEST_RESERVATION=48MiB)
if(NOT SNUG_SANITIZE) # a sanitizer brings its own malloc
  find_library(JEMALLOC libjemalloc.so.2 REQUIRED)
  add_stress(jemalloc 7 LD_PRELOAD=${JEMALLOC})
  add_stress(jemalloc_no_aliasing 8 LD_PRELOAD=${JEMALLOC} SNUG_ALIASING=off)
  add_test(NAME test_failures_jemalloc COMMAND test_failures)
  set_tests_properties(test_failures_jemalloc PROPERTIES ENVIRONMENT LD_PRELOAD=${JEMALLOC})
endif()

# It must not link to the simulator, which the shim has to be loaded before.
add_executable(test_shim integrations/shim/test_shim.c)
target_include_directories(test_shim PRIVATE ../allocator ../simulator ../integrations/shim)
target_link_libraries(test_shim PRIVATE snug cuda_header PkgConfig::CMOCKA ${CMAKE_DL_LIBS})
add_dependencies(test_shim snugshim)
foreach(virtual_memory 1 0)
  add_test(NAME test_shim_${virtual_memory} COMMAND test_shim $<TARGET_FILE:snugshim>)
  set_tests_properties(test_shim_${virtual_memory} PROPERTIES ENVIRONMENT
    "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:simgpu>;SIMGPU_DEVICES=3;SIMGPU_SIZE=1GiB;SIMGPU_VIRTUAL_MEMORY=${virtual_memory}")
endforeach()
