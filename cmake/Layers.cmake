# Each folder of the core may include only itself and those before it. The integrations and tools may
# include none but the first, the trace's format, and the arithmetic on lines that a report shares.
# Any other include stops the configuration.
set(layers base platform address order memory heap policy insight process api)

function(forbid_includes glob forbidden)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${glob}.[ch] ${PROJECT_SOURCE_DIR}/${glob}.[ch]pp)
  list(JOIN forbidden "|" pattern)
  foreach(file ${files})
    file(STRINGS ${file} wrong REGEX "^#include \"(\\.\\./|(${pattern})/)")
    list(FILTER wrong EXCLUDE REGEX "insight/(trace_format|holders)")
    if(wrong)
      message(FATAL_ERROR "${file} goes against the order of the layers: ${wrong}")
    endif()
  endforeach()
endfunction()

set(later ${layers})
foreach(layer ${layers})
  list(POP_FRONT later)
  if(later)
    forbid_includes(allocator/${layer}/* "${later}")
  endif()
  if(layer STREQUAL base)
    foreach(outside integrations tools simulator)
      forbid_includes(${outside}/* "${later}")
    endforeach()
  endif()
endforeach()
