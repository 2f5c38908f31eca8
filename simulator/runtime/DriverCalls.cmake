# Script: writes OUTPUT, with a FORWARD of driver_calls.h for each function that DRIVER exports.
execute_process(COMMAND ${NM} -D --defined-only ${DRIVER} OUTPUT_VARIABLE symbols)
string(REGEX MATCHALL " T (cu|simgpu_)[A-Za-z0-9_]+" calls "${symbols}")
list(TRANSFORM calls REPLACE " T (.+)" "FORWARD(\\1)\n")
file(WRITE ${OUTPUT} "#include \"driver_calls.h\"\n" ${calls})
