# `cmake --install`, and the Debian package that `cpack` makes of the same files.

set(programs larder larder-loader larder-compute larder-gateway larder-worker)
add_custom_target(programs DEPENDS ${programs})
install(TARGETS ${programs} RUNTIME DESTINATION bin)
install(FILES ../configs/larder.yaml ../configs/haproxy.cfg ../CHANGELOG.md
        DESTINATION share/doc/larder)
install(DIRECTORY ../docs/ DESTINATION share/doc/larder)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/staging)
install(CODE "set(staging \"${CMAKE_CURRENT_BINARY_DIR}/staging\")")
install(CODE "set(program \"$<TARGET_FILE:larder>\")")
install(SCRIPT install.cmake)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "Larder's maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "server for language models that are larger than memory")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "\
Larder serves Mixture-of-Experts models over HTTP. The dense weights stay in
RAM, and the experts stream from disk through a cache in shared memory, which
stays warm when a service is upgraded or crashes.")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/carry.cmake)
# So that install.cmake sees the final prefix, and can write to /etc.
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS /usr/lib/larder)
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "ca-certificates, systemd | systemd-standalone-sysusers | systemd-sysusers")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libvulkan1)  # which is opened at run time
set(CPACK_DEBIAN_PACKAGE_BREAKS "systemd (<< 247)")  # ProtectProc=
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA CONFIGURE_DEPENDS debian/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
