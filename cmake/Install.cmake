if(SKBUILD)
  install(TARGETS snug snugguard snug-replay snug-report LIBRARY DESTINATION snugalloc RUNTIME DESTINATION snugalloc)
  install(FILES $<TARGET_FILE:simgpu> DESTINATION snugalloc/simulator)
  file(GLOB pytorch_class integrations/pytorch/class/*)
  install(FILES ${pytorch_class} include/snug.h include/snug_framework.h integrations/pytorch/prepare.h
          integrations/common/common.h
          DESTINATION snugalloc/pytorch_class)
  file(GLOB pytorch_mover integrations/pytorch/mover/*)
  install(FILES ${pytorch_mover} include/snug_moves.h DESTINATION snugalloc/pytorch_mover)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/snug)
install(TARGETS snug EXPORT snug INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/snug.h TYPE INCLUDE)
install(EXPORT snug NAMESPACE snug:: FILE snugConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(snugConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/snugConfigVersion.cmake DESTINATION ${package_folder})

# Relative to the file itself, so that `cmake --install --prefix` works.
file(RELATIVE_PATH include_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/snug.pc.in snug.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/snug.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
