include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/difftree)
install(TARGETS difftree EXPORT difftreeTargets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/difftree TYPE INCLUDE)
install(EXPORT difftreeTargets NAMESPACE difftree:: DESTINATION ${package_dir})
write_basic_package_version_file(difftreeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/difftreeConfig.cmake
              ${PROJECT_BINARY_DIR}/difftreeConfigVersion.cmake DESTINATION ${package_dir})
