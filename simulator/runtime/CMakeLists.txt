# Each may lie in another of NVIDIA's packages.
foreach(header cuda_runtime_api.h crt/host_defines.h cublas_api.h cudnn.h nccl.h)
  string(MAKE_C_IDENTIFIER "SNUG_FOLDER_OF_${header}" folder)
  find_path(${folder} ${header} HINTS ${SNUG_CUDA_INCLUDE} PATHS ${SNUG_NVIDIA_PACKAGES} REQUIRED)
  list(APPEND folders ${${folder}})
endforeach()

# Every call of the math libraries that math_libraries.c leaves out succeeds and does nothing.
file(GLOB headers ${SNUG_FOLDER_OF_cublas_api_h}/cublas_api.h ${SNUG_FOLDER_OF_cublas_api_h}/cublasLt.h
     ${SNUG_FOLDER_OF_cudnn_h}/cudnn_*.h)
foreach(header ${headers})
  file(READ ${header} text)
  string(REGEX MATCHALL "Status_t[ \n]+CU[A-Z]+WINAPI[ \n]+cu[A-Za-z0-9_]+" declarations "${text}")
  list(TRANSFORM declarations REPLACE ".*[ \n]" "")
  list(APPEND calls ${declarations})
endforeach()
list(REMOVE_DUPLICATES calls)
list(REMOVE_ITEM calls cudnnGetProperty cublasGetProperty cublasLtGetProperty)
list(TRANSFORM calls REPLACE ".+" "__attribute__((weak)) int \\0(void) { return 0$<SEMICOLON> }")
list(JOIN calls "\n" no_ops)
file(GENERATE OUTPUT no_ops.c CONTENT "${no_ops}\n")

add_custom_command(OUTPUT driver_calls.c DEPENDS simgpu DriverCalls.cmake
                   COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DDRIVER=$<TARGET_FILE:simgpu> -DOUTPUT=driver_calls.c
                           -P ${CMAKE_CURRENT_SOURCE_DIR}/DriverCalls.cmake VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(simruntime SHARED ${sources} ${CMAKE_CURRENT_BINARY_DIR}/no_ops.c driver_calls.c)
target_include_directories(simruntime SYSTEM PRIVATE ${folders})
target_include_directories(simruntime PRIVATE . ..)
target_link_libraries(simruntime PRIVATE cuda_header ${CMAKE_DL_LIBS})
set_source_files_properties(math_libraries.c PROPERTIES COMPILE_OPTIONS -Wno-unused-parameter)
set_target_properties(simruntime PROPERTIES C_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulator)
